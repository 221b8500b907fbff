"""The kinds of space that signals lie in, each as an atlas of named regions."""
