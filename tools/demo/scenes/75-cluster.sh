title "The same model, unedited, split over two worker processes under mutual TLS: the same bits"
show cuelight keygen keys
show cuelight inspect digits.onnx -i digits.npy --local-workers 2 --keys keys
show cuelight run digits.onnx -i digits.npy --local-workers 2 --keys keys -o split
show cmp out/output_0.npy split/output_0.npy
echo "The outputs of one process and of two workers are identical."
