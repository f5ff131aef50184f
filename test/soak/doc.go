// Package soak has only a test, which make soak runs for ten minutes. Long-lived processes
// form one job after another, and each job runs collectives, one-sided access and transfers
// at once while one of its ranks is killed, suspended, busy, cancelled, failed by its driver
// or in the wrong call. Some jobs shrink and grow to replace that rank.
package soak
