"""What a site would run instead: the bundle's networks one by one, with no forest, vote or heat maps to pay for."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from octdaemon.inference.bundle import Bundle
from octdaemon.inference.ensemble import Ensemble
from octdaemon.inference.network import Network
from octdaemon.inference.openvino_runtime import openvino
from octdaemon.inference.runtime import Images, gpu_batch_size

Scorer = Callable[[Images], object]


class Classifier(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.logits(self.network.feature_maps(images.float()[:, None])).float().softmax(dim=1)


def classifiers(bundle: Bundle, precision: torch.dtype = torch.float32) -> list[Classifier]:
    members = Ensemble.of(bundle).with_networks_in(precision).members.values()
    return [Classifier(member).eval() for member in members if isinstance(member, Network)]


def _in_batches(models: list, size: int, device: str) -> Scorer:
    @torch.inference_mode()
    def score(images: Images) -> list[Tensor]:
        batches = (batch.to(device) for batch in torch.from_numpy(images).split(size))
        return [model(batch).cpu() for batch in batches for model in models]

    return score


def eager_on_cpu(bundle: Bundle) -> Scorer:
    """Large scans go one at a time, as a batch of them outgrows the cache."""
    view = bundle.manifest.preprocessing
    return _in_batches(classifiers(bundle), max(400_000 // (view.rows * view.columns), 1), "cpu")


def stock_openvino(bundle: Bundle) -> Scorer:
    """In throughput mode, where OpenVINO chooses its best float precision for the processor."""
    shape = (1, bundle.manifest.preprocessing.rows, bundle.manifest.preprocessing.columns)
    example = torch.zeros(shape, dtype=torch.uint8)
    models = [openvino.convert_model(each, example_input=example, input=[shape]) for each in classifiers(bundle)]
    compiled = [openvino.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}) for model in models]
    queues = [openvino.AsyncInferQueue(model) for model in compiled]

    def score(images: Images) -> None:
        for queue in queues:
            for image in images:
                queue.start_async([image[None]])
            queue.wait_all()

    return score


def _on_gpu(bundle: Bundle) -> list[Classifier]:
    torch.backends.cudnn.benchmark = True
    return [each.to("cuda", memory_format=torch.channels_last) for each in classifiers(bundle, torch.float16)]


def eager_on_gpu(bundle: Bundle) -> Scorer:
    return _in_batches(_on_gpu(bundle), gpu_batch_size(bundle.manifest.preprocessing), "cuda")


def compiled_on_gpu(bundle: Bundle) -> Scorer:
    models = [torch.compile(each) for each in _on_gpu(bundle)]
    return _in_batches(models, gpu_batch_size(bundle.manifest.preprocessing), "cuda")


def tensorrt_plans(bundle: Bundle) -> list[bytes]:
    from octdaemon.inference.tensorrt_runtime import build_plan

    view, plans = bundle.manifest.preprocessing, []
    for each in classifiers(bundle, torch.float16):
        program = torch.onnx.export(
            each,
            (torch.zeros(2, view.rows, view.columns, dtype=torch.uint8),),
            input_names=["images"],
            output_names=["classes"],
            dynamic_shapes=[{0: torch.export.Dim("scans")}],
            verbose=False,
        )
        plans.append(build_plan(program.model_proto.SerializeToString(), gpu_batch_size(view)))
    return plans


def stock_tensorrt(bundle: Bundle) -> Scorer:
    from octdaemon.inference.tensorrt_runtime import LoadedPlan

    engines = [LoadedPlan(plan, ("classes",)) for plan in tensorrt_plans(bundle)]
    size = gpu_batch_size(bundle.manifest.preprocessing)

    def score(images: Images) -> list[Tensor]:
        with torch.cuda.stream(torch.cuda.Stream()):
            batches = (batch.cuda() for batch in torch.from_numpy(images).split(size))
            return [engine.enqueue({"images": batch})[0].cpu() for batch in batches for engine in engines]

    return score
