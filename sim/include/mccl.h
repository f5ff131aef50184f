// A stand-in for MetaX's collective header, written for the simulator.
#ifndef HALYARD_SIM_MCCL_H
#define HALYARD_SIM_MCCL_H

// Invented, and unlike NCCL's, so that code which guesses it fails.
#define MCCL_WIN_COLL_SYMMETRIC 0x40

#endif
