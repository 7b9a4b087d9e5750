from pathlib import Path

from spinbench import VOID, DataSource, InputError, Split
from spinbench_plugins.readers.folders import image_files
from spinbench_plugins.tasks.street_scenes import StreetScenes

_EVALUATED_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
_LABELS = {
    "labelIds": dict.fromkeys(range(256), VOID) | {id_: i for i, id_ in enumerate(_EVALUATED_IDS)},
    "labelTrainIds": {label: label for label in (*range(len(_EVALUATED_IDS)), VOID)},
}
_HOW_TO_GET = (
    "Register at www.cityscapes-dataset.com, unpack leftImg8bit_trainvaltest.zip and "
    "gtFine_trainvaltest.zip into DIR/cityscapes/, and pass --data DIR."
)


class Cityscapes(StreetScenes):
    """Cityscapes' finely labelled street scenes, in 19 classes (Cordts et al.).

    The official validation set is the test set, as the official test set has no labels.
    """

    version = "1"
    folders = ("Cityscapes", "leftImg8bit_trainvaltest")
    classes = len(_EVALUATED_IDS)
    rows = {"train": 2975, "test": 500}
    published_size = (1024, 2048)

    def load(self, split: str, source: DataSource) -> Split:
        if source.folder is None:
            raise InputError(f"cityscapes: cannot be downloaded. {_HOW_TO_GET}")
        part = "train" if split == "train" else "val"
        pictures, truths = (_tree(source.folder, name) / part for name in ("leftImg8bit", "gtFine"))
        images = [file for file in image_files(pictures) if file.stem.endswith("_leftImg8bit")]
        if not images:
            raise InputError(f"{pictures}: has no *_leftImg8bit.png. {_HOW_TO_GET}")
        stems = [str(image.relative_to(pictures)).rpartition("_")[0] for image in images]
        present = (kind for kind in _LABELS if (truths / f"{stems[0]}_gtFine_{kind}.png").is_file())
        kind = next(present, "labelIds")
        masks = [truths / f"{stem}_gtFine_{kind}.png" for stem in stems]
        return self.paired(split, images, masks, _LABELS[kind])


def _tree(folder: Path, name: str) -> Path:
    """The folder `name`, which a file manager may have unpacked into a folder of its own."""
    places = (folder / f"{name}_trainvaltest" / name, folder.parent / f"{name}_trainvaltest" / name)
    return next((place for place in (folder / name, *places) if place.is_dir()), folder / name)
