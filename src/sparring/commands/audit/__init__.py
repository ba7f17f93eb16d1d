"""`sparring audit`.

`--time-limit` counts from when the model has loaded. Every image first gets a few steps, so that an
early answer covers as many as it can. One whose search is cut short is inconclusive, and one that
is never reached is left out. A resumed run finishes at least one chunk.

`--resume` knows a model by its weights and by its outputs on six images, so a change of code that
shows only elsewhere goes unnoticed. The time limit, batch size, device, ranks and version may
change. Overlap with a saved model's training images is counted for exact copies only.

`--corruptions` are made at the model's input size, in 8 bits. ImageNet-C's strengths were set for
224 pixels, and are harsher on smaller images. Boxes and masks stay as they are, so blur and the
elastic one cost even a perfect segmenter some edges. They often take longer than the model does.
"""
