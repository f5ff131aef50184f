// Command devprobe asks NVIDIA's driver what its documents leave open, and prints each
// answer beside the simulator's. It is part of the hardware kit, and changes no setting of a card.
package main
