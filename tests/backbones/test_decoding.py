from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from mocl_dist.backbones.base import Readout
from mocl_dist.data.tokens import Tokens
from tests.backbones.cases import Case, assert_identical, assert_same, backbone_of, random_rows
from tests.backbones.oracles import Oracle, mixed_prefixes


@pytest.fixture(scope="module")
def t5(tiny):
    return backbone_of(tiny("flan"))


def decoder_passes(t5, labels):
    """The steps that each pass read, and the choices."""
    steps = []
    with t5.network.decoder_norm.register_forward_hook(lambda _, __, hidden: steps.append(hidden.shape[1])):
        return steps, replace(Case.of(t5), readout=Readout(labels, {})).choose(t5)


def test_77_labels_that_share_tokens_decode_as_the_oracle_does(tiny, t5):
    # Forks at different depths, with shared stretches between them.
    labels = tuple(
        (20 + a, *[40] * (a % 3), 30 + b % 4, 50 + b // 4, 1) for a, b in product(range(7), range(11))
    )
    case = replace(Case.of(t5, lengths=range(1, 13)), readout=Readout(labels, {}))
    prefixes = mixed_prefixes(case.modules, case.weights, case.size)
    classes, confidence = Oracle(tiny("flan")).choose(case.rows, prefixes, case.readout)
    choices = case.choose(t5)
    assert len({len(labels[number]) for number in classes}) > 1
    assert_identical(choices.classes, classes)
    torch.testing.assert_close(choices.confidence, confidence, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("labels", "steps"),
    [
        (((10, 20, 30, 1), (11, 1), (12, 21, 1)), [1]),
        (((10, 20, 30, 1), (10, 20, 31, 40, 1)), [3]),
        (((10, 20, 1), (10, 21, 1), (11, 20, 1), (11, 21, 1)), [1, 1]),
        (((10, 5, 6, 20, 1), (10, 5, 6, 21, 1), (11, 7, 8, 20, 1), (11, 7, 8, 21, 1)), [1, 3]),
    ],
)
def test_the_decoder_runs_only_where_labels_part(t5, labels, steps):
    assert decoder_passes(t5, labels)[0] == steps


def test_labels_spelt_alike_give_the_first_with_certainty(t5):
    steps, choices = decoder_passes(t5, ((10, 1), (10, 1)))
    assert (steps, choices.classes.tolist(), choices.confidence.tolist()) == ([], [0] * 5, [1.0] * 5)


def test_a_diverged_module_gives_valid_classes_with_no_confidence(t5):
    case = Case.of(t5)
    choices = replace(case, weights=case.weights * torch.nan).choose(t5)
    assert set(choices.classes.tolist()) <= set(range(5))
    assert choices.confidence.isnan().all()


def test_generation_matches_transformers_when_rows_end_at_different_steps(tiny):
    t5, oracle = backbone_of(tiny("flan")), Oracle(tiny("flan"))
    case = Case.of(t5)
    prefixes = mixed_prefixes(case.modules, case.weights, case.size)
    # A random model never says the real end token, so one that it does say stands in.
    end = max(t5.generate(case.tokens, case.composition, 4)[0], key=len)[1]
    t5.network.end_tokens, oracle.model.generation_config.eos_token_id = [end], end
    expected = list(oracle.generate(case.rows, prefixes, 4))
    decoder_input_ids, probability = t5.generate(case.tokens, case.composition, 4)
    assert len(set(map(len, decoder_input_ids))) > 1
    assert decoder_input_ids == [[token for token in tokens if token != end] for tokens, _ in expected]
    assert probability.tolist() == pytest.approx([share for _, share in expected], rel=1e-3, abs=0)


def test_likelihood_ranks_whole_labels_where_greedy_decoding_would_stop_at_the_first_token(tiny, t5):
    labels = tuple((first, second, 1) for first, second in product((10, 11, 12), (20, 21, 22)))
    case = replace(Case.of(t5, lengths=range(1, 9)), readout=Readout((*labels, (13, 14, 15, 1)), {}))
    prefixes = mixed_prefixes(case.modules, case.weights, case.size)
    scores = Oracle(tiny("flan")).log_likelihoods(case.rows, prefixes, case.readout.label_tokens)
    choices = t5.choose(case.tokens, case.composition, case.readout, likelihood=True)
    assert_identical(choices.classes, scores.argmax(-1))
    torch.testing.assert_close(choices.confidence, scores.softmax(-1).amax(-1), rtol=1e-4, atol=0)
    assert choices.classes.tolist() != case.choose(t5).classes.tolist()


def test_the_loss_over_long_answers_matches_the_oracle(tiny, t5):
    case = Case.of(t5)
    answers = tuple((*row, 1) for row in random_rows((0, 50, 3, 17, 8), seed=1))
    prefixes = mixed_prefixes(case.modules, case.weights, case.size)
    theirs = Oracle(tiny("flan")).loss(case.rows, torch.arange(5), prefixes, Readout(answers, {}))
    ours = t5.loss(case.tokens, Tokens.of(answers), case.composition, Readout((), {}))
    assert_same(case.with_gradients(ours), case.with_gradients(theirs))


@pytest.mark.parametrize("kind", ["prefix", "lora"])
def test_cached_generation_reads_each_token_once_and_matches_the_full_pass(tiny, kind):
    t5, steps = backbone_of(tiny("flan")), []
    case, rows = Case.of(t5, kind), [0, 1, 0, 2, 0, 3, 0, 4, 0]
    case = replace(case, rows=[case.rows[row] for row in rows], weights=case.weights[rows])
    said = t5.generate(case.tokens, case.composition, 12)[0]
    end = said[0][3]  # most rows end early, and are dropped on the way
    t5.network.end_tokens = [end]
    with t5.network.decoder_norm.register_forward_hook(lambda _, __, hidden: steps.append(hidden.shape[:2])):
        outputs, probability = t5.generate(case.tokens, case.composition, 12)
    assert {length for _, length in steps} == {1}
    assert steps[-1][0] < steps[0][0]
    assert outputs == [row[: row.index(end)] if end in row else row for row in said]
    for row, output in enumerate(outputs):
        answer, alone = [*output, end][:12], torch.tensor([row])
        rows, composition = case.tokens.take(np.array([row])), case.composition.take(alone)
        loss = t5.loss(rows, Tokens.of([answer]), composition, Readout((), {}), dropout=False).detach()
        assert float(probability[row].log()) == pytest.approx(-len(answer) * float(loss), rel=1e-4)
