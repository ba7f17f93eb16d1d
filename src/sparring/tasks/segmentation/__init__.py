"""The task of giving each pixel a class.

mIoU comes from the confusion matrix of all the images, without the classes that are neither
labelled nor answered. A report's `details` have it as `pixels/TRUE/ANSWER`, beside `iou/CLASS`.
Images are stretched to the model's size, and figures are of those pixels.

In the attack a class weighs its share of the image to the power -1/5, as small classes count as
much as large ones in mIoU. A climb can settle on a rival that is near but out of reach: on a linear
model with four classes, `standard` ends up to a point above the exact answer.
"""
