"""TensorRT: finding it, building engines and the plugin. Nothing else imports it."""
