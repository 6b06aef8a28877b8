//! Graph, link and plan files.
