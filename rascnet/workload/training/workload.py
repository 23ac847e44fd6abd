"""The `training` workload."""

from rascnet.workload.base import WORKLOADS, WorkloadContext
from rascnet.workload.jobs import create_job_flows
from rascnet.workload.model import Flows
from rascnet.workload.training.options import TrainingOptions
from rascnet.workload.training.programs import IterationBuilder


@WORKLOADS.add("training")
class Training(TrainingOptions):
    """An iteration of a transformer, with data, tensor, pipeline and expert parallelism."""

    def generate(self, context: WorkloadContext) -> Flows:
        graph = IterationBuilder(self, context).build_graph()
        notes = self.describe_fallbacks(graph.collectives)
        notes += self.describe_unused_options(graph.collectives)
        return create_job_flows(graph, context.hosts, notes)
