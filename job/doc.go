// Package job lets the ranks of a job find each other, agree, and, on one machine,
// pass descriptors. It knows no device, and is meant for set-up, not for bulk data.
//
// Every call on a [Group] that takes a context, but [Group.Subgroup], is collective: all ranks
// make it, in the same order. All of them get the same result. If one rank's context ends, or
// ranks make different calls, that call fails on every rank and the group stays
// usable. If a rank dies or leaves, every call fails with an error that names it.
// So it does if a rank stays silent for too long, as one that is suspended or cut off.
// The others can then go on with [Group.Shrink], and take new ranks with [Group.Grow].
package job
