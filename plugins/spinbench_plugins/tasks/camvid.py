from spinbench import VOID, DataSource, InputError, Split
from spinbench_plugins.readers.folders import image_files
from spinbench_plugins.tasks.street_scenes import StreetScenes

_CLASSES = 11
_LABELS = {label: label for label in range(_CLASSES)} | {_CLASSES: VOID, VOID: VOID}
_LAYOUT = "Put the SegNet layout (train, trainannot, val ...) in DIR/camvid/ and pass --data DIR."


class Camvid(StreetScenes):
    """CamVid's street scenes, in SegNet's 11 classes (Brostow, Fauqueur and Cipolla).

    `train` and `val` together are the training data, of which the core holds out its own tenth.
    """

    version = "1"
    folders = ("CamVid",)
    classes = _CLASSES
    rows = {"train": 367 + 101, "test": 233}
    published_size = (360, 480)

    def load(self, split: str, source: DataSource) -> Split:
        if source.folder is None:
            raise InputError(f"camvid: cannot be downloaded. {_LAYOUT}")
        parts = ("train", "val") if split == "train" else ("test",)
        images = [file for part in parts for file in image_files(source.folder / part)]
        if not images:
            raise InputError(f"{source.folder / parts[0]}: has no images. {_LAYOUT}")
        masks = [file.parent.with_name(f"{file.parent.name}annot") / file.name for file in images]
        return self.paired(split, images, masks, _LABELS)
