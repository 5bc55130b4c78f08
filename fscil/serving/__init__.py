"""Use a learned version: on files, on whole scenes, over HTTP, or as ONNX."""
