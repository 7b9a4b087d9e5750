from spinbench_plugins.tasks.cifar10 import Cifar10


class Cifar100(Cifar10):
    """CIFAR-100, by its fine labels (Krizhevsky, Nair and Hinton)."""

    version = "1"
    folders = (
        *("cifar-100", "cifar-100-python", "cifar-100-binary"),
        *("cifar-100-python.tar.gz", "cifar-100-binary.tar.gz"),
    )
    repository = "uoft-cs/cifar100"
    columns = ("img", "fine_label")
    classes = 100
    label_key = "fine_labels"
    batches = {"train": ["train"], "test": ["test"]}
