from spinbench.data.catalog import Catalog, splits_of
from spinbench.suite.suite import load_suite
from support.suites import write_suite


def test_the_splits_are_disjoint_and_read_the_same_twice():
    (experiment,) = load_suite(write_suite()).experiments
    refs = splits_of(experiment, None)
    first, second = ({role: Catalog(None).get(ref) for role, ref in refs.items()} for _ in "12")
    images = [image.tobytes() for split in first.values() for image in split.inputs]
    assert len(images) == len(set(images))
    assert all((first[role].inputs == second[role].inputs).all() for role in refs)
    assert sum(len(first[role].inputs) for role in ("train", "validation", "test")) == 1797 - 354
    assert experiment.ood[0].plugin.classes == [8, 9]
