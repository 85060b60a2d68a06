// Package interop tests toolmux against other people's servers, clients and
// suites. README.md says how to run it.
package interop
