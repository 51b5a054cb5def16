"""Cross-validation: training and testing each fold in turn, and pooling their results."""

from dataclasses import replace

from densenet_jax.runtime.final_scores import Results, score_results
from densenet_jax.training.loop import train_to_end
from densenet_jax.training.passes import Passes
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving.checkpointer import Checkpointer
from densenet_jax.training.saving.checkpoints import Checkpoint, first_checkpoint


def cross_validate(
    plan: Plan, start: Checkpoint, checkpointer: Checkpointer, passes: Passes
) -> Checkpoint:
    """Train and test the folds that are left. Their models are not kept.

    Args:
        plan: The whole run.
        start: Where it stands: before its first step, or within a fold.
        checkpointer: Saves it.
        passes: Those of the whole run.

    Returns:
        The start of the final training on all examples, with the folds' scores in its history.
    """
    assert plan.folds is not None
    results, task = start.earlier_folds or (), plan.start.data.task
    for fold in range(len(results), plan.folds.count):
        with checkpointer.save_on_failure(lambda: None), passes.allow_interruption():
            part = plan.select_fold(fold)
            passes.observer.fold_began(part)
        if not start.position.step:
            start = replace(first_checkpoint(part), replaces=start.replaces, earlier_folds=results)
        checkpointer.begin(part, start.position)
        found = _train_and_test(start, checkpointer, replace(passes, plan=part))
        results, start = (*results, found), replace(first_checkpoint(plan), replaces=start.replaces)

    history = replace(
        start.position.history,
        folds=tuple(score_results(task, each) for each in results),
        cross_validation=score_results(task, *results),
    )
    return replace(start, position=replace(start.position, history=history), earlier_folds=None)


def _train_and_test(start: Checkpoint, checkpointer: Checkpointer, passes: Passes) -> Results:
    plan = passes.plan
    assert plan.fold is not None
    assert plan.dataset.test is not None
    reached = train_to_end(plan, start, checkpointer, passes)
    with checkpointer.save_on_failure(lambda: reached):
        results = passes.collect_test_results(reached.weights, plan.dataset.test)
        with passes.allow_interruption():
            passes.observer.fold_ended(plan.fold, score_results(plan.start.data.task, results))
    return results
