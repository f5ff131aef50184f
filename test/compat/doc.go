// Package compat has only tests. They hold what docs/compatibility.md promises, and the
// order of imports in docs/architecture.md.
package compat
