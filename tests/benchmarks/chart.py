"""A bar for each workload's ratio, with a tick at its target."""

_LEFT, _WIDTH, _ROW = 80, 500, 32


def chart(results) -> str:
    scale = _WIDTH / max(max(ratio, workload.target) for workload, ratio in results)
    height = _ROW * (len(results) + 1) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{height}" style="font: 14px sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22">Times as fast as the baseline script. The tick is the target.</text>',
    ]
    for row, (workload, ratio) in enumerate(results, 1):
        top, colour = row * _ROW + 4, "#4c8fbd" if ratio >= workload.target else "#e0a030"
        label = _LEFT + max(ratio, workload.target) * scale + 8
        parts += [
            f'<text x="10" y="{top + 17}">{workload.name}</text>',
            f'<rect x="{_LEFT}" y="{top + 2}" width="{ratio * scale:.0f}" height="20" fill="{colour}"/>',
            f'<rect x="{_LEFT + workload.target * scale:.0f}" y="{top - 1}" width="2" height="26"/>',
            f'<text x="{label:.0f}" y="{top + 17}">{ratio:.1f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
