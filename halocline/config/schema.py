"""Every parameter's type, range and default. params.yaml explains what each one means."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, create_model, model_validator
from pydantic_core import InitErrorDetails

from halocline.config.backbones import find_backbone_entry
from halocline.config.data import Data
from halocline.config.fields import Count, Fraction, Name, NonNegative, Positive, Section, Side, Text
from halocline.config.methods import list_method_names
from halocline.config.plugins import collect_plugin_options
from halocline.registry import ARCHITECTURES, COMPONENTS

Effect = Literal["colour", "veil", "exposure", "glare", "blur", "noise"]
# Version 0.2.0 named the binary entropy `paper`.
Variant = Annotated[
    Literal["binary_entropy", "printed", "code"],
    BeforeValidator(lambda value: "binary_entropy" if value == "paper" else value),
]
NormStrides = Annotated[list[Literal[2, 4, 8, 16, 32]], Field(min_length=1)]
GroupSize = Annotated[int, Field(ge=1, le=256)]
Precision = Literal["auto", "fp32", "bf16"]


class Demo(Section):
    images_per_water: Count = 50
    test_images: Count = 80


class Scg(Section):
    enabled: bool = True
    variant: Literal["blend", "gain"] = "gain"
    strength: Positive = 1.0
    views: Annotated[int, Field(ge=1, le=64)] = 8


class StyleStats(Section):
    encoder: Text = "resnet18.tv_in1k"
    image_size: Annotated[int, Field(ge=32, le=512, multiple_of=8)] = 64
    views: Annotated[int, Field(ge=0)] = 2


class BaseDomains(Section):
    count: Annotated[int, Field(ge=2, le=1024)] = 128


class Decoder(Section):
    encoder: Text = "resnet18.tv_in1k"
    steps: Count = 300


class Stylize(Section):
    images_per_domain: Annotated[int, Field(ge=5)] = 25


class DomainClassifier(Section):
    backbone: Text = "resnet18.tv_in1k"
    steps: Count = 800
    lr: Positive = 0.001


class DomainLabels(Section):
    temperature: Positive = 4.0


class Detector(Section):
    architecture: Text = "faster_rcnn"
    backbone: Text = "mobilenetv3_large_100.ra_in1k"
    frozen_stride: Literal[0, 2, 4, 8, 16, 32] = 4
    long_side: Side = 384
    short_side: Side = 288
    finest_stride: Literal[4, 8, 16] = 8
    coarsest_stride: Literal[32, 64] = 32
    fpn_channels: Count = 64
    anchor_scales: Annotated[list[Positive], Field(min_length=1)] = [2.0, 4.0]
    proposals: Count = 200
    rois: Annotated[int, Field(ge=4)] = 96
    roi_size: Count = 5
    head_channels: Count = 256
    min_score: Fraction = 0.05
    nms_iou: Fraction = 0.5
    max_detections: Count = 100

    @model_validator(mode="after")
    def _validate_side_order(self) -> Self:
        if self.short_side > self.long_side:
            raise ValueError(f"short_side ({self.short_side}) exceeds long_side ({self.long_side}); swap them")
        return self

    @property
    def frozen_map_stride(self) -> int:
        """The largest stride whose map cannot change. A transformer's maps come from a pyramid that always trains."""
        entry = find_backbone_entry(self.backbone)
        return min(self.frozen_stride, 4) if entry and entry.attributes.get("trained_pyramid") else self.frozen_stride

    @property
    def stages(self) -> tuple[int, int, int]:
        """The strides of MEAA's F1, F2 and F3: the backbone's first three stages that train, after its stem."""
        first = max(4, 2 * self.frozen_map_stride)
        return first, 2 * first, 4 * first


class Optimisation(Section):
    """The keys that `train` and `labeller.train` share."""

    steps: Count | None = 1000
    epochs: Count = 12
    batch_size: Count = 4
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: Positive = 0.001
    backbone_lr_factor: NonNegative = 0.3
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.8
    weight_decay: NonNegative = 0.05
    schedule: Literal["cosine", "step", "late_step"] = "cosine"
    warmup_steps: Annotated[int, Field(ge=0)] = 50
    clip_norm: Positive | None = 10.0
    flip_probability: Fraction = 0.5
    view_probability: Fraction = 0.5
    precision: Precision = "auto"


class Train(Optimisation):
    init_from: Text | None = None
    new_share: Annotated[float, Field(ge=0, lt=1)] = 0.5


class LabellerDetector(Detector):
    backbone: Text = "vit_small_patch14_dinov2.lvd142m"
    long_side: Side = 640
    short_side: Side = 640
    fpn_channels: Count = 128
    anchor_scales: Annotated[list[Positive], Field(min_length=1)] = [2.0, 3.0, 4.5]
    proposals: Count = 300
    rois: Annotated[int, Field(ge=4)] = 128
    roi_size: Count = 7
    head_channels: Count = 512
    min_score: Fraction = 0.01


class LabellerTrain(Optimisation):
    steps: Count | None = 2000
    lr: Positive = 0.0005
    backbone_lr_factor: NonNegative = 0.1
    weight_decay: NonNegative = 0.01
    warmup_steps: Annotated[int, Field(ge=0)] = 100


class Labeller(Section):
    """The detector that `distillation` learns from. The defaults are those of the preset `accurate`."""

    extras: list[Text] = ["mosaic", "weather"]
    detector: LabellerDetector = LabellerDetector()
    train: LabellerTrain = LabellerTrain()


class AdaptLabels(Section):
    threshold: Fraction = 0.6
    doubt: Fraction = 0.2


class Distillation(Section):
    feature_weight: NonNegative = 1.0


class Augmentation(Section):
    full_strength_epochs: NonNegative = 8.0
    clean_fraction: Fraction = 0.1


class DomainAdversary(Section):
    weight: NonNegative = 0.03
    stride: Literal[4, 8, 16, 32] = 8
    standardise: bool = False


class Els(Section):
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1


class DgYolo(Section):
    weight: NonNegative = 1.0
    irm_weight: NonNegative = 1.0


class Ciddg(Section):
    weight: NonNegative = 1.0


class IterNorm(Section):
    strides: NormStrides = [4, 8]
    group_size: GroupSize = 64


class SwitchableWhitening(IterNorm):
    group_size: GroupSize = 16


class Isw(Section):
    strides: NormStrides = [4, 8]
    weight: NonNegative = 0.6
    start: Annotated[float, Field(ge=0, lt=1)] = 0.2
    pair_count: Count = 500


class DaFaster(Section):
    weight: NonNegative = 0.01


class Swda(Section):
    weight: NonNegative = 0.3
    context: bool = False


class Maf(Section):
    weight: NonNegative = 0.04


class Scda(Section):
    weight: NonNegative = 0.004
    cluster_count: Annotated[int, Field(ge=1, le=32)] = 4


class DdMrl(Section):
    weight: NonNegative = 0.004


class Htcn(Section):
    weight: NonNegative = 0.2
    translation_probability: Fraction = 0.5


class IcrCcr(Section):
    weight: NonNegative = 0.04


class WstBsr(Section):
    weight: NonNegative = 0.04
    start: Fraction = 0.8
    threshold: Fraction = 0.8


class Meaa(Section):
    variant: Variant = "binary_entropy"
    weight: NonNegative = 0.3
    luaa: bool = True
    residual: bool = False
    muca: bool = True


class Ema(Section):
    horizon: Annotated[float, Field(gt=0, le=1)] = 0.1


class Zoom(Section):
    factor: Annotated[float, Field(ge=1, le=4)] = 1.5


class Mosaic(Section):
    shrink_factor: Annotated[float, Field(ge=1, le=4)] = 3.0
    enlarge_factor: Annotated[float, Field(ge=1, le=4)] = 1.5


class Weather(Section):
    effects: list[Effect] = ["colour", "veil", "exposure", "glare", "blur", "noise"]
    probability: Fraction = 0.4
    ramp: Fraction = 0.5


class Teacher(Section):
    start: Annotated[float, Field(ge=0, lt=1)] = 0.5
    threshold: Fraction = 0.7
    doubt: Fraction = 0.1
    mask: Fraction = 0.3


class Evaluate(Section):
    protocol: Literal["coco", "coco100", "voc07", "voc"] = "coco"
    score_threshold: Fraction | None = None
    class_thresholds: list[Annotated[tuple[Name, Fraction], Field(strict=False)]] = []
    calibration_folds: Annotated[int, Field(ge=0, le=100)] = 2
    precision: Precision = "auto"

    @model_validator(mode="after")
    def _validate_fold_count(self) -> Self:
        if self.calibration_folds == 1:
            raise ValueError("calibration_folds is 1; give 2 or more, or 0 to train no fold")
        return self


class Params(Section):
    """All of params.yaml. The `Options` of each imported plug-in are an attribute with the plug-in's name."""

    model_config = ConfigDict(extra="allow")

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    method: Text = "dsp"
    extras: list[Text] = []
    weights_dir: Text = "weights"
    data: Data = Data()
    demo: Demo = Demo()
    scg: Scg = Scg()
    style_stats: StyleStats = StyleStats()
    base_domains: BaseDomains = BaseDomains()
    decoder: Decoder = Decoder()
    stylize: Stylize = Stylize()
    domain_classifier: DomainClassifier = DomainClassifier()
    domain_labels: DomainLabels = DomainLabels()
    detector: Detector = Detector()
    train: Train = Train()
    domain_adversary: DomainAdversary = DomainAdversary()
    els: Els = Els()
    dg_yolo: DgYolo = DgYolo()
    ciddg: Ciddg = Ciddg()
    iternorm: IterNorm = IterNorm()
    sw: SwitchableWhitening = SwitchableWhitening()
    isw: Isw = Isw()
    da_faster: DaFaster = DaFaster()
    swda: Swda = Swda()
    maf: Maf = Maf()
    scda: Scda = Scda()
    dd_mrl: DdMrl = DdMrl()
    htcn: Htcn = Htcn()
    icr_ccr: IcrCcr = IcrCcr()
    wst_bsr: WstBsr = WstBsr()
    meaa: Meaa = Meaa()
    ema: Ema = Ema()
    augmentation: Augmentation = Augmentation()
    zoom: Zoom = Zoom()
    mosaic: Mosaic = Mosaic()
    weather: Weather = Weather()
    teacher: Teacher = Teacher()
    labeller: Labeller = Labeller()
    adapt_labels: AdaptLabels = AdaptLabels()
    distillation: Distillation = Distillation()
    evaluate: Evaluate = Evaluate()

    def get_detector_sections(self) -> dict[str, Detector]:
        """Return every section that describes a detector, by its dotted key."""
        return {"detector": self.detector, "labeller.detector": self.labeller.detector}

    @model_validator(mode="after")
    def _validate_against_registries(self) -> Self:
        errors = _check_choice("method", self.method, list_method_names())
        for key, names in (("extras", self.extras), ("labeller.extras", self.labeller.extras)):
            errors += [error for name in names for error in _check_choice(key, name, COMPONENTS.entries)]
        for key, section in self.get_detector_sections().items():
            errors += _check_choice(f"{key}.architecture", section.architecture, ARCHITECTURES.entries)
        if errors:
            raise ValidationError.from_exception_data("Params", errors)
        return self

    @model_validator(mode="after")
    def _validate_plugin_sections(self) -> Self:
        options_by_name = collect_plugin_options({*Params.model_fields, *dir(Params)})
        if self.model_extra is not None and (options_by_name or self.model_extra):
            fields: dict[str, Any] = {name: (options, options()) for name, options in options_by_name.items()}
            sections = create_model("PluginSections", __base__=Section, **fields).model_validate(self.model_extra)
            self.model_extra.update(sections)
        return self


def _check_choice(key: str, value: str, choices: Iterable[str]) -> list[InitErrorDetails]:
    """Return the error that a Literal of `choices` would give for `value`, or an empty list."""
    if value in choices:
        return []
    expected = " or ".join(", ".join(map(repr, choices)).rsplit(", ", 1))
    return [InitErrorDetails(type="literal_error", loc=(key,), input=value, ctx={"expected": expected})]
