"""Models that run elsewhere, and answer queries.

An endpoint's metadata says what is sent: floats in [0, 1] after `--mean` and `--std`, `UINT8`, or
`BYTES` as base64 PNG. With none, it is `FP32` N x C x H x W named `input-0`. Outputs are read as
scores, a map, candidates (`boxes` and `logits`), class indices or names (perhaps the top few, with
confidences), a mask, or final boxes in outputs named like `boxes`, `scores` and `labels`. A module
may likewise return only indices, names, or `{"labels": N x k, "scores": N x k}`. A flat colour
input needs `--flat-order`. Several outputs of floats are refused, unless their shapes or names tell
which holds the scores.

- A request holds up to 64 images, and four are sent at once. After 400, 413, 422 or a third 500 the
  batch is halved.
- 408, 429, 5xx, a lost connection and a malformed reply get up to 8 tries, and 60 s of silence gets
  two. `Retry-After` is obeyed for up to 5 minutes. Any other failure ends the run.
- Retries, and the blanks that fill a fixed batch, count against `--queries`. So do the trial runs,
  4 checks of each image, and each corruption or pose. A random model's answer costs up to 48.
- A redirect must keep the scheme, host and port. TLS is always verified, and `SSL_CERT_FILE` names
  a private authority. `SPARRING_TOKEN` goes only over https or to loopback, and into no file.
"""
