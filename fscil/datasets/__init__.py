"""Download public data sets, read them, and cut them into sessions for a benchmark.

A *layout* is the arrangement of files in which a data set's authors publish it. The *base* session has many training
images per class. Each later session adds a few classes (its *ways*), with a few training images each (their *shots*).
A *shot list* is a published file that names a session's shots, so that papers can compare results.
"""
