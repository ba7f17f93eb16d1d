"""Training a universal patch, and scoring it.

Adam moves the pixels, clamped to [0, 1], along a smoothed gradient that has length 1 for each
image. By default a batch is a thousandth of the budget, from 2 to 64 images, and the rate is 1.6
over the root of a descent's steps. Where there are steps for three or more, up to 40% of them go on
trials of 75 steps, and the rest on the best trial. The first trial begins from the next larger
area's patch, if there is one, and the others from grey.

The patch is checked at the start, after each trial and eight times after that, on the same 16 to
256 training images in the same placements. The best check's pixels are saved: the one that fooled
more or, where two differ by at most half the root of the number of images, the one with the larger
mean lead. Under 95% success, a patch has not converged if it had under 100 steps, did not improve,
lost a quarter of its gain again, or made over 2% of it in the second half of its last descent.

Each test image gets one uniform placement, so the 95% Wilson interval covers chance in both. Images
of the target class are left out; with no target, those that are wrong anyway. The pixels are read
back from the 8-bit PNG, and the control is uniform noise in the same outline and placement. Areas
are shares of the model's input, after resizing. The map tries 12 to 96 images in 5 x 5 cells.

`--physical` gives the patch 0.7 to 1.15 times the light, a colour cast, shading, glare, a blur of
up to 1 pixel and noise of up to 0.03. Its colours are mixes of process inks, and its total
variation is penalised. An alarm's threshold is set on up to 1,000 clean test images, or 20 for each
false alarm if that is more. A locator paints each confident box grey, widened by two sigmas.
"""
