// Command devbench measures the device layer: what a call or a collective costs beside a
// hand-written one, and how fast copies run. It is part of make bench and of the hardware kit.
package main
