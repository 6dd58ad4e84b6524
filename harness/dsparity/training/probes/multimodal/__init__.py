"""AutoSP's wrappers for vision encoders and for the fusion of image and text, against one device."""
