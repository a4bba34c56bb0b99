"""Importers of the domain `ai.onnx.ml`: classical models, and what prepares their features and labels their scores."""

ML = "ai.onnx.ml"
