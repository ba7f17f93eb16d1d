"""Other people's detectors, brought to the candidates of `core.dense`.

- `yolov5` (also v7) is N x candidates x (5 + classes): centre, size, objectness and classes.
- `yolov8` (to 12) is N x (4 + classes) x candidates, or its transpose.
- `end2end` (YOLOv10, YOLO26) is N x candidates x 6: corners, score and class.
- `rtdetr` is the same with the centre and size as shares, or N x candidates x (4 + classes).

Pose, segmentation and rotated-box heads need `--decode`. That function, or your own module, returns
a dict of `boxes` (N x candidates x 4 corners, in the input's pixels) and `logits` or `scores` (N x
candidates x classes). It may add `log_variance` (as `boxes`, for voting), `distinct` (skip NMS),
`exclusive` (one class a candidate), `min_score`, `nms_iou`, `limit`, `least_score` (below which
there is no box, even for average precision) and `fit`.

An Ultralytics model's boxes are those of `predict(rect=False)`, and 80 unnamed classes are COCO's.
A transformers detector follows its processor. torchvision's detectors resize images themselves, so
eps is measured on the stored pixels; their class 0 is the background, and for a name `--size` sets
`min_size` and `max_size`. Faster R-CNN's proposals have no gradient. A detector that does not say
how it is fed is tried stretched and letterboxed, and its boxes decide.
"""
