from spinbench_plugins.tasks.mnist import Mnist


class FashionMnist(Mnist):
    """Fashion-MNIST: 70,000 garments of 28 x 28 pixels (Xiao, Rasul and Vollgraf)."""

    version = "1"
    folders = ("FashionMNIST", "fashion_mnist")
    repository = "zalando-datasets/fashion_mnist"
    default_ood = "mnist"
