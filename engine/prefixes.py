"""How far two sequences agree. It imports nothing heavy, so that the app can use it too."""


def common_prefix[S: (list[int], str)](a: S, b: S) -> int:
    """Its length."""
    length = min(len(a), len(b))
    # Lists mostly part near their ends, and comparing slices is far quicker than a loop.
    same = length
    back = 16
    while a[:same] != b[:same]:
        same = max(0, length - back)
        back *= 8
    return next((n for n in range(same, length) if a[n] != b[n]), length)
