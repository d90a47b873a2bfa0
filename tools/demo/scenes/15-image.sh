title "The same model reads a PNG file, with the preprocessing as its first step"
show cat scan.cfg
show cuelight run digits.onnx --aipp scan.cfg -i seven.png
