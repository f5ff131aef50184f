// libhalyard_musa.so for the simulator, which has no SDK to build one from.
#include "sim.h"

#define NUMBER(name, value) EXPORTED const int64_t halyard_musa_##name = value

NUMBER(version, 1);
NUMBER(pinned_allocation, 1);
NUMBER(device_location, LOCATION_DEVICE);
NUMBER(read_write, ACCESS_READ_WRITE);
NUMBER(descriptor_handle, BY_DESCRIPTOR);
NUMBER(minimum_granularity, 0);
NUMBER(dmabuf_range, 1);
