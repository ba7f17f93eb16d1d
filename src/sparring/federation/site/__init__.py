"""A client's side: training and scoring where its images lie.

In each round a client starts from the server's weights with a fresh optimiser. The learning rate
and eps follow their schedules over the whole run. A recipe's other networks are federated too.

Personal layers persist between a client's rounds, are never sent, and stay as they were in the
saved model. The simulator keeps them in the run folder's `personal/CLIENT/`, with each weight named
`model.NAME`. `federate audit` and `personalize` find them by the client's name when that folder is
MODEL.

Each strategy trains a fresh copy, and never on an image that it is scored on: `all` every weight,
`head` the last layer, and `adversarial` every weight against 5-step PGD at the largest eps. Your
own is a function of `(model, (x, y), context)` that changes the model in place, or returns a module
that takes images in [0, 1]. Changes are paired image by image, with Tango's 95% interval, which
covers chance in these images and not in the choice of clients or in the training.
"""
