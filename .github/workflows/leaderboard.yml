name: leaderboard

on:
  push:
    branches: [main]
  pull_request:
    paths: ["leaderboard/**"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install spinbench without torch, which the board does not need
        run: |
          pip install --no-deps .
          pip install charset-normalizer filelock jinja2 matplotlib numpy pillow pydantic rich safetensors scipy typer
      - run: spinbench leaderboard validate
      - run: spinbench leaderboard build --out site
        env:
          SPINBENCH_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site

  publish:
    if: github.event_name != 'pull_request'
    needs: build
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
