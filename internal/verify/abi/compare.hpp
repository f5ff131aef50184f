// Compares a binding's declarations with a vendor's.

#include <climits>
#include <cstddef>
#include <cstdint>
#include <type_traits>

template <class T, class = void> constexpr bool is_complete = false;
template <class T> constexpr bool is_complete<T, std::enable_if_t<std::is_object_v<T>, decltype(void(sizeof(T)))>> = true;

// A pointer to nothing that the caller could read is a handle, which we hold as a number.
template <class T> constexpr bool is_number = std::is_integral_v<T> || std::is_enum_v<T>;
template <class T> constexpr bool is_number<T *> = !is_complete<T>;

template <class Ours, class Theirs> constexpr bool same_value() {
	if constexpr (sizeof(Ours) != sizeof(Theirs)) {
		return false;
	} else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
		using OurTarget = std::remove_pointer_t<Ours>;
		using TheirTarget = std::remove_pointer_t<Theirs>;
		if constexpr (std::is_const_v<OurTarget> && !std::is_const_v<TheirTarget>) return false;
		else if constexpr (std::is_void_v<OurTarget> || std::is_void_v<TheirTarget>) return true;
		else if constexpr (!is_complete<TheirTarget>) return false;
		else return same_value<std::remove_cv_t<OurTarget>, std::remove_cv_t<TheirTarget>>();
	} else if constexpr (std::is_class_v<Ours>) {
		return std::is_class_v<Theirs> && alignof(Ours) == alignof(Theirs);
	} else if constexpr (std::is_floating_point_v<Ours>) {
		return std::is_floating_point_v<Theirs>;
	} else {
		return std::is_integral_v<Ours> && is_number<Theirs>;
	}
}

template <class OurResult, class... Ours, class TheirResult, class... Theirs>
constexpr bool same_call(OurResult (*)(Ours...), TheirResult (*)(Theirs...)) {
	if constexpr (sizeof...(Ours) != sizeof...(Theirs)) return false;
	else return same_value<OurResult, TheirResult>() && (same_value<Ours, Theirs>() && ...);
}

#define SAME_FUNCTION(ours, theirs) same_call(ours{}, decltype(&theirs){})
#define SAME_STRUCT(ours, theirs) same_value<ours, theirs>()
#define FIELD_TYPE(type, field) decltype(type{}.field)
#define OFFSET(type, theirs, field) (same_value<type, FIELD_TYPE(theirs, field)>() ? long(offsetof(theirs, field)) : -1)
#define SAME_FIELD(ours, our_field, theirs, field) (long(offsetof(ours, our_field)) == OFFSET(FIELD_TYPE(ours, our_field), theirs, field))
