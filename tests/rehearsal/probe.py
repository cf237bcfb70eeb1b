"""What a test may ask of a worker or do to it, as a `--worker-extension-cls`."""

from importlib import import_module
from unittest.mock import patch


def _stale_tensor(plan, work, table, lengths, *rest):
    """The plan is right, but a graph goes on reading the lengths that it was captured with."""
    plan(work, table, lengths.clone(), *rest)


def _wrong_page(attend, query, keys, values, work, *args, **kwargs):
    """Each request reads its second page in place of its first."""
    table = work.block_table.clone()
    table[:, 0] = table[:, 1]
    with patch.object(work, "block_table", table):
        attend(query, keys, values, work, *args, **kwargs)


def _host_sync(attend, query, keys, values, work, *args, **kwargs):
    """A tempting short cut, which waits for the device."""
    if work.counts[0] > 0:
        attend(query, keys, values, work, *args, **kwargs)


_FAULTS = {
    "stale tensor": ("triton_planning", "plan_step", _stale_tensor),
    "wrong page": ("triton_attention", "decode_attention", _wrong_page),
    "host sync": ("triton_attention", "decode_attention", _host_sync),
}


def plant(fault):
    module, name, wrongly = _FAULTS[fault]
    planted = patch(
        f"farspan_kernels.shared_decode.{module}.{name}",
        lambda *args, **kwargs: wrongly(right, *args, **kwargs),
    )
    right, _ = planted.get_original()
    planted.start()


class Probe:
    def count_work(self):
        from farspan.engine.worker import paths
        from rehearsal.gpu.graphs import counts

        return {**counts, "shared": paths.count_shared()}

    def capture_with(self, fault=None):
        """Captures the graphs again, with this fault and no other. Returns any refusal."""
        patch.stopall()
        if fault:
            plant(fault)
        self.model_runner.cudagraph_manager.release_graphs()
        try:
            self.model_runner.capture_model()
        except RuntimeError as error:
            return str(error)
        return None

    def set_constant(self, name, value):
        """Returns the value that it had."""
        module, _, name = name.rpartition(".")
        old = getattr(import_module(module), name)
        setattr(import_module(module), name, value)
        return [old]

    def has_fused_draft_graph(self):
        return self.model_runner.speculator.supports_decode_metadata_update
