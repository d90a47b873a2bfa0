title "A model returns NaN when it is rounded as on a float16 device; the check names the node where it began"
show cuelight run norm.onnx -i loud.npy --round-each-node --check-overflow || (($? == 3))
