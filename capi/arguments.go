package capi

// #include "entry.h"
import "C"

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"
	"unsafe"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
)

const (
	// maxLength is beyond any address space, and far from overflowing an int.
	maxLength = 1 << 56
	// maxStruct tells a size that was never set from that of a later version.
	maxStruct = 4096
	// maxPieces keeps an uninitialized count from ending the process: Go cannot survive a failed allocation.
	maxPieces = 1 << 24
	// maxMetadata likewise; it is more than any engine makes.
	maxMetadata = 32 << 20
)

// view returns C's bytes without copying them, and nil for NULL.
func view(what string, data unsafe.Pointer, length C.uint64_t, limit uint64) ([]byte, error) {
	switch {
	case uint64(length) > limit:
		return nil, invalid("%s has %d bytes, over the limit of %d", what, length, limit)
	case data == nil && length > 0:
		return nil, invalid("%s is NULL, but has a length of %d", what, length)
	case length == 0:
		return unsafe.Slice((*byte)(data), 0), nil
	default:
		checkAddress(data)
		return unsafe.Slice((*byte)(data), length), nil
	}
}

// readable is view for what the engine reads under its locks. It touches every page
// first, so that a bad pointer faults here, where that can be recovered from.
func readable(what string, data unsafe.Pointer, length C.uint64_t, limit uint64) ([]byte, error) {
	viewed, err := view(what, data, length, limit)
	probe(viewed, reads)
	return viewed, err
}

// lowAddress is a fault within the first page, which Go would report as a nil pointer of its own.
type lowAddress uintptr

func (a lowAddress) Addr() uintptr { return uintptr(a) }

// checkAddress panics as a fault does, for guard to report.
func checkAddress(pointer unsafe.Pointer) {
	if pointer != nil && uintptr(pointer) < C.HY_PAGE {
		panic(lowAddress(uintptr(pointer)))
	}
}

// goString returns "" for NULL.
func goString(text *C.char) string {
	checkAddress(unsafe.Pointer(text))
	return C.GoString(text)
}

func required[T any](what string, pointer *T) error {
	if pointer == nil {
		return invalid("%s is NULL", what)
	}
	checkAddress(unsafe.Pointer(pointer))
	return nil
}

// checkSize checks a struct that begins with its size.
func checkSize[T any](what string, tagged *T) error {
	return checkGrown(what, tagged, unsafe.Sizeof(*tagged))
}

// loadGrown copies a struct that has grown since it had the first size. What the caller's lacks is zero.
func loadGrown[T any](what string, tagged *T, first uintptr) (loaded T, err error) {
	if err := checkGrown(what, tagged, first); err != nil {
		return loaded, err
	}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&loaded)), unsafe.Sizeof(loaded)), unsafe.Slice((*byte)(unsafe.Pointer(tagged)), *(*uint64)(unsafe.Pointer(tagged))))
	return loaded, nil
}

func checkGrown[T any](what string, tagged *T, first uintptr) error {
	if err := required(what, tagged); err != nil {
		return err
	}
	size, known := *(*uint64)(unsafe.Pointer(tagged)), uint64(unsafe.Sizeof(*tagged))
	if size != uint64(first) && size < known || size > maxStruct {
		return invalid("the size field of %s is %d; set it to the struct's sizeof, which is %d", what, size, known)
	}
	unknown := unsafe.Slice((*byte)(unsafe.Pointer(tagged)), size)[min(known, size):]
	if slices.ContainsFunc(unknown, func(b byte) bool { return b != 0 }) {
		return errs.New(errs.ErrNotSupported, "a field of %s is set that API version %d lacks; update libhalyard", what, C.HALYARD_API_VERSION)
	}
	return nil
}

// store writes a number, such as a new handle, to C memory.
func store(into *C.uint64_t, create func() (uint64, error)) error {
	if err := required("the place for the handle", into); err != nil {
		return err
	}
	handle, err := create()
	*into = C.uint64_t(handle)
	return err
}

// storeObject is store for an object that has no handle yet, or is nil.
func storeObject(into *C.uint64_t, create func() (object, error)) error {
	return store(into, func() (uint64, error) {
		o, err := create()
		if err != nil || o == nil {
			return 0, err
		}
		return newHandle(o), nil
	})
}

// storeText cuts the text to the room, and ends it with a zero byte.
func storeText(into []C.char, text string) {
	room := unsafe.Slice((*byte)(unsafe.Pointer(&into[0])), len(into))
	room[copy(room[:len(room)-1], text)] = 0
}

// storeName is storeText for a name that may hold any bytes. It returns the length.
func storeName(into *[C.HALYARD_MAX_NAME + 1]C.char, name string) C.uint64_t {
	storeText(into[:], name)
	return C.uint64_t(len(name))
}

func boolean(b bool) C.uint32_t {
	if b {
		return 1
	}
	return 0
}

const century = 100 * 365 * 24 * time.Hour

// milliseconds keeps the sign, and stops at a century.
func milliseconds[T C.int64_t | C.uint64_t](count T) time.Duration {
	if count < 0 {
		return -1
	}
	return time.Duration(min(count, T(century/time.Millisecond))) * time.Millisecond
}

func engineOptions(from *C.halyard_engine_options) (p2p.Options, error) {
	if from == nil {
		return p2p.Options{}, nil
	}
	o, err := loadGrown("the options", from, unsafe.Offsetof(from.secret))
	if err != nil {
		return p2p.Options{}, err
	}
	name, err := view("the name", o.name, o.name_length, C.HALYARD_MAX_NAME)
	options := p2p.Options{
		Name: string(name), Secret: goString(o.secret), Listen: goString(o.listen), Advertise: goString(o.advertise),
		Transport: p2p.Transport(goString(o.transport)), SocketDir: goString(o.socket_dir), NIC: goString(o.nic),
		ConnectTimeout: milliseconds(o.connect_timeout_ms), PeerTimeout: milliseconds(o.peer_timeout_ms), CloseTimeout: milliseconds(o.close_timeout_ms),
	}
	if len(options.Secret) > C.HALYARD_MAX_NAME {
		return options, invalid("the secret has %d bytes, over the limit of %d", len(options.Secret), C.HALYARD_MAX_NAME)
	}
	if o.log != nil {
		options.Logger = slog.New(slog.NewTextHandler(logFunction{o.log, uintptr(o.log_context)}, &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	return options, err
}

// logFunction keeps the context as a number, since it need not be an address.
type logFunction struct {
	function *[0]byte
	context  uintptr
}

func (l logFunction) Write(line []byte) (int, error) {
	text := append(bytes.Clone(bytes.TrimSpace(line)), 0)
	C.hy_log(l.function, C.uintptr_t(l.context), (*C.char)(unsafe.Pointer(&text[0])))
	return len(line), nil
}

func loadAccess(access C.uint32_t) (p2p.Access, error) {
	accesses := [...]p2p.Access{C.HALYARD_PRIVATE: p2p.Private, C.HALYARD_READ_ONLY: p2p.ReadOnly, C.HALYARD_READ_WRITE: p2p.ReadWrite}
	if int(access) >= len(accesses) {
		return 0, invalid("%d is not a kind of access", access)
	}
	return accesses[access], nil
}

func regionOptions(from *C.halyard_region_options) (m memory, options p2p.RegionOptions, err error) {
	o, err := loadGrown("the options", from, unsafe.Offsetof(from.buffer))
	if err != nil {
		return m, options, err
	}
	switch {
	case o.length > maxLength:
		return m, options, invalid("%d bytes are more than any memory", o.length)
	case o.buffer != 0:
		m.within, err = find[*buffer](uint64(o.buffer))
		if err != nil {
			return m, options, err
		}
	case o.memory > C.HALYARD_DEVICE_MEMORY:
		return m, options, invalid("%d is not a kind of memory", o.memory)
	case o.memory == C.HALYARD_HOST_MEMORY:
	case o.device > math.MaxInt32:
		return m, options, invalid("there is no device %d", o.device)
	default:
		m.gpu = &deviceName{goString(o.backend), int(o.device)}
	}
	m.address, m.length = uintptr(o.address), int(o.length)
	name, err := view("the name", o.name, o.name_length, C.HALYARD_MAX_NAME)
	access, accessErr := loadAccess(o.access)
	return m, p2p.RegionOptions{Name: string(name), Access: access}, cmp.Or(accessErr, err)
}

func postOptions(o *C.halyard_post_options) (notification []byte, err error) {
	if o == nil {
		return nil, nil
	}
	if err := checkSize("the options", o); err != nil {
		return nil, err
	}
	return readable("the notification", o.notification, o.notification_length, p2p.MaxNotification)
}

func loadOrder(o *C.halyard_order) (options p2p.PostOptions, err error) {
	if o == nil {
		return options, nil
	}
	err = checkSize("the order", o)
	if err == nil {
		options.After, err = optionalEvent(o.after)
	}
	if err == nil && o.signal_key != nil {
		options.Signal = p2p.Signal{Offset: int(o.signal_offset), Add: uint64(o.signal_add)}
		options.Signal.Key, err = loadKey(o.signal_key)
	}
	return options, err
}

// storeKey writes a length, the key and zeros.
func storeKey(into *C.halyard_key, key p2p.Key) error {
	encoded, err := key.MarshalBinary()
	if err := errors.Join(err, required("the key", into)); err != nil {
		return err
	}
	*into = C.halyard_key{}
	room := keyBytes(into)
	room[0] = byte(copy(room[1:], encoded))
	return nil
}

func loadKey(from *C.halyard_key) (key p2p.Key, err error) {
	if err := required("the key", from); err != nil {
		return key, err
	}
	room := keyBytes(from)
	if room[0] == 0 || int(room[0]) >= len(room) {
		return key, invalid("the key was not made by halyard_region_key, halyard_grant_key or halyard_peer_key")
	}
	return key, key.UnmarshalBinary(room[1:][:room[0]])
}

func keyBytes(key *C.halyard_key) []byte { return unsafe.Slice((*byte)(&key.bytes[0]), len(key.bytes)) }

func loadOperation(operation C.uint32_t) (p2p.Op, error) {
	switch operation {
	case C.HALYARD_WRITE:
		return p2p.Write, nil
	case C.HALYARD_READ:
		return p2p.Read, nil
	default:
		return 0, invalid("the operation is %d, not HALYARD_WRITE or HALYARD_READ", operation)
	}
}

func loadPieces(first *C.halyard_piece, count C.uint64_t) ([]p2p.Piece, error) {
	switch {
	case count > maxPieces:
		return nil, invalid("%d pieces are over the limit of %d", count, maxPieces)
	case first == nil && count > 0:
		return nil, invalid("the pieces are NULL, but their count is %d", count)
	}
	from, pieces := unsafe.Slice(first, count), make([]p2p.Piece, count)
	var previous C.halyard_piece
	var piece p2p.Piece
	for i := range from {
		if err := loadPiece(&piece, &from[i], &previous); err != nil {
			return nil, fmt.Errorf("piece %d: %w", i, err)
		}
		pieces[i], previous = piece, from[i]
	}
	return pieces, nil
}

// loadPiece looks up a region or a key only if it differs from the previous piece's, which into holds.
func loadPiece(into *p2p.Piece, from, previous *C.halyard_piece) (err error) {
	if from.local != previous.local || from.local == 0 {
		local, err := find[*region](uint64(from.local))
		if err != nil {
			return err
		}
		into.Local = local.Region
	}
	if max(from.local_offset, from.remote_offset, from.length) > maxLength {
		return invalid("the offsets %d and %d and the length %d are not all within any memory", from.local_offset, from.remote_offset, from.length)
	}
	into.LocalOffset, into.RemoteOffset = int(from.local_offset), int(from.remote_offset)
	into.Len = int(from.length)
	if from.remote != previous.remote || from.remote == nil {
		into.Remote, err = loadKey(from.remote)
	}
	return err
}
