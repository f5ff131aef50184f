// Package vendors has only tests: those that range over the built-in vendors, and the support table that they make.
package vendors
