"""Rewrites a trained network as the equal, simpler one that is deployed."""

import copy

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from yolo_deploy.models.blocks import C3, BottleneckCSP, ConvBlock, Focus
from yolo_deploy.models.network import Network


@torch.no_grad()
def fused(network: Network) -> Network:
    """A copy with BatchNorm folded away, Focus as one convolution and BottleneckCSP as C3."""
    network = copy.deepcopy(network).eval()
    _rewrite(network)
    return network


def _rewrite(module: nn.Module) -> nn.Module:
    if isinstance(module, Focus):
        module = focus_as_conv(module)
    elif isinstance(module, BottleneckCSP):
        module = _csp_as_c3(module)
    if isinstance(module, ConvBlock) and isinstance(module.norm, nn.BatchNorm2d):
        module.conv, module.norm = fuse_conv_bn_eval(module.conv, module.norm), nn.Identity()
    for name, child in module.named_children():
        setattr(module, name, _rewrite(child))
    return module.eval()


def focus_as_conv(focus: Focus) -> ConvBlock:
    """A k x k kernel on folded pixels is a 2k x 2k kernel, at twice the stride, on the pixels."""
    block, old = focus.conv, focus.conv.conv
    out, folded, kernel, _ = old.weight.shape
    padding = 2 * int(old.padding[0])
    new = nn.Conv2d(folded // 4, out, 2 * kernel, 2 * old.stride[0], padding, bias=False)
    by_phase = old.weight.reshape(out, 2, 2, folded // 4, kernel, kernel)  # column, row, colour
    new.weight = nn.Parameter(by_phase.permute(0, 3, 4, 2, 5, 1).reshape(new.weight.shape))
    new.bias = old.bias
    return ConvBlock(new, block.norm, block.act).eval()


def _csp_as_c3(csp: BottleneckCSP) -> C3:
    """The shared BatchNorm and activation work per channel, so each branch can take its half."""

    def branch(conv: nn.Conv2d, channels: slice) -> ConvBlock:
        norm = nn.BatchNorm2d(conv.out_channels, csp.norm.eps)
        state = csp.norm.state_dict()
        norm.load_state_dict({k: v[channels] if v.ndim else v for k, v in state.items()})
        return ConvBlock(conv, norm, copy.deepcopy(csp.act)).eval()

    split = csp.main_out.out_channels
    blocks = nn.Sequential(*csp.blocks, branch(csp.main_out, slice(split)))
    return C3(csp.main, blocks, branch(csp.bypass, slice(split, None)), csp.merge)
