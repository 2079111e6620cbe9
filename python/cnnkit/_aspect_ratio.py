"""The part of an image that is resized, when its proportions are to be kept."""


def centred_box(
    size: tuple[int, int], target: tuple[int, int], crop: bool, pad: bool
) -> tuple[int, int, int, int]:
    """Returns the top, left, height and width of a box that has the proportions of `target`.

    With `crop` it is the largest inside the image, with `pad` the smallest around it, and with
    neither the image itself.
    """
    (height, width), (target_height, target_width) = size, target
    if not (crop or pad):
        return 0, 0, height, width
    choose = min if crop else max
    box_height = max(1, choose(height, width * target_height // target_width))
    box_width = max(1, choose(width, height * target_width // target_height))
    return int((height - box_height) / 2), int((width - box_width) / 2), box_height, box_width


def check_one_way(owner: str, crop: bool, pad: bool) -> None:
    """Raises if an image is to be both cropped and padded."""
    if crop and pad:
        raise ValueError(f"{owner}: choose crop_to_aspect_ratio or pad_to_aspect_ratio, not both.")
