from vpp.evaluation.lineage import compute_method_hash, list_pseudo_label_hashes


def test_blend_lineage_lists_pseudo_label_test_files():
    recipe = """
    blend:
    - {test_hash: b, recipe: {networks: [{test_labels: true}]}}
    - {test_hash: a, recipe: {networks: [{test_labels: true}]}}
    - {test_hash: c, recipe: {networks: [{test_labels: false}]}}
    - {test_hash: d, recipe: {match: false, networks: [{test_labels: true}]}}
    """
    assert list_pseudo_label_hashes(recipe, "e") == ["a", "b"]


def test_method_hash_ignores_first_seed_but_not_seed_count():
    base, other_seed, more_seeds = (
        compute_method_hash(f"{{first_seed: {first_seed}, seeds: {seed_count}}}", "data", "code")
        for first_seed, seed_count in [(0, 1), (7, 1), (0, 2)]
    )
    assert base == other_seed != more_seeds
