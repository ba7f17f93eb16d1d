"""`sparring train`.

- The learning rate rises over the first 15% of the run, and then falls to 0. Its peak is 0.008:
  less past 250,000 weights, a fifth for a trained model, and ten times that for a new head.
  Matrices have a weight decay of 0.1, and eps grows from 0 over the first 20%.
- A small set gets enough epochs for 1,000 steps, up to 100, or 25 for a trained model. A new
  segmenter gets 3,000 steps. The saved weights are a running mean over about 3% of the steps.
- `flip` can change a class, so only detectors and segmenters have it by default, and not where a
  segmenter's class is named left or right. A regression refuses `--augment`.
- A trained model that is hardened keeps BatchNorm's running statistics, as an attack found under
  those hardly carries over to a batch's own. Attacks see the model in evaluation mode.
- `pgd`'s warm start takes a byte for each value of the training images, on every rank and in the
  checkpoint. Attacks take 5 steps from a random start instead with `--attack-steps` or
  `--pipeline`, in a run of one epoch, where those bytes exceed 1 GB or a 32nd of the memory, for a
  Dataset that changes its images, and for any graded task but segmentation. On a small set the warm
  start and Muon may cost a little robustness: compare `--attack-steps 5 --optimiser adamw`.
- `--holdout-by` gives the held-out and test parts whole groups, of about a tenth of the images
  (up to 1,000) each, with every class where it can. Training keeps over half of each class if the
  groups allow it, and always some; masks' classes are not looked at. It refuses blank values, and
  `--val-data` or test data that shares a group. A validation split that does is not used.
- Up to 1,000 held-out images are scored after each epoch, under a fresh 10-step PGD. A step whose
  loss or gradient is not finite is skipped, and 100 in a row end the run.
- A segmenter's cross-entropy weighs each class by its share of the image to the power -1/4. A
  detector lowers its own losses, and the built-in one's sigmas are scaled at the end so that its
  90% intervals hold 90% of the held-out edges. An encoder with identities lowers a supervised
  contrastive loss, so a batch should hold several images of each.
- With several ranks BatchNorm normalises each rank's share, and the first rank's statistics are
  kept. gloo uses the interface that leads to `--master-addr`, unless `GLOO_SOCKET_IFNAME` is set. A
  host that falls silent is given 15 minutes.
"""
