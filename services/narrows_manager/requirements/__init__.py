"""Installing what applications require, here and below."""
