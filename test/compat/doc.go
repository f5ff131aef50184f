// Package compat has only tests. They hold what docs/compatibility.md promises and the
// order of imports, and check the code and links in the docs.
package compat
