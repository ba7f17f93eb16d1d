"""What it means to fool a detector, and how to measure one.

An object is found if a confident box of its class has an IoU of 0.5 with it. An image with no
objects is broken by a false box, and one whose objects are all missed anyway is misclassified.
Average precision is COCO's, over each image's best 100 boxes, with `iscrowd` as in pycocotools and
`difficult` as in the VOC kit. It comes from histograms, and is within 0.002 of pycocotools.

The attack climbs one smooth measure on an image's 1,500 likeliest candidates. For `any` that is the
fall in each object's precision among the false boxes that NMS would keep; for `vanish` and
`appear`, a count of confident boxes. An image that stands then goes through the rounds, with each
object as an aim. An audit never changes a letterbox's padding, though attacks in training can.
"""
