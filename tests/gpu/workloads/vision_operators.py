"""torchvision's own kernels. Their backward passes add floats atomically, in any order, and so are left out."""

import harness
import torch
from torchvision import ops

SIDE = 64


def random(*shape):
    return torch.randn(shape, device="cuda")


def random_boxes(count):
    corners, sizes = torch.rand(2, count, 2, device="cuda") * SIDE / 2
    return torch.cat([corners, corners + sizes + 1], 1)


def pooled(operator, **options):
    return operator(random(2, 4 * 49, SIDE, SIDE), [random_boxes(128), random_boxes(128)], 7, **options)


def deformed(dtype):
    image, offsets, weights = random(4, 32, SIDE, SIDE), random(4, 18, SIDE, SIDE), random(32, 32, 3, 3)
    mask = random(4, 9, SIDE, SIDE).sigmoid().to(dtype)
    return ops.deform_conv2d(image.to(dtype), offsets.to(dtype), weights.to(dtype), padding=1, mask=mask)


def steps():
    torch.manual_seed(0)
    yield "nms", lambda: ops.nms(random_boxes(4000), random(4000), 0.5)
    yield "batched_nms", lambda: ops.batched_nms(random_boxes(900), random(900), random(900).long(), 0.5)
    yield "box_iou", lambda: ops.generalized_box_iou(random_boxes(1000), random_boxes(1000))
    yield "roi_align", lambda: pooled(ops.roi_align, aligned=True)
    yield "roi_pool", lambda: pooled(ops.roi_pool)
    yield "ps_roi_align", lambda: pooled(ops.ps_roi_align, sampling_ratio=2)
    yield "ps_roi_pool", lambda: pooled(ops.ps_roi_pool)
    yield "deform_conv2d", lambda: deformed(torch.float32)
    yield "deform_conv2d_half", lambda: deformed(torch.float16)
    yield "focal_loss", lambda: ops.sigmoid_focal_loss(random(4096, 91), (random(4096, 91) > 1).float())


harness.run(steps)
