"""The package version, which every commit records and every node of a cluster must share."""

VERSION = "0.3.0"
