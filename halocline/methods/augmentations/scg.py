"""Render the SCG* view that was sampled for each image."""

from torch import Tensor

from halocline.methods.component import Batch, Component, TrainingContext
from halocline.style.scg import Styles, render_views


class Scg(Component):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.styles = Styles.from_views(context.views)

    def transform_batch(self, batch: Batch) -> Batch:
        pixels, sizes = batch.images
        return batch._replace(
            images=batch.images._replace(pixels=render_views(pixels, self._select_styles(batch.view_rows), sizes))
        )

    def _select_styles(self, rows: Tensor) -> Styles:
        if self.styles.cast.device != rows.device:
            self.styles = self.styles.to(rows.device)
        return self.styles.take(rows)
