from spinbench.cli.app import main

main()
