// A parser for the subset of PTX that docs/simulators.md lists.
#include <ctype.h>
#include <setjmp.h>

#include "ptx.h"

enum { MAX_REGISTERS = 1 << 16 };

// A name stands for a parameter, a label, a register, or a family of registers like %r<8>.
struct name {
	struct name *next;
	enum role { PARAMETER, LABEL, BRANCH, REGISTER } role;
	char text[MAX_WORD];
	size_t value, family;
};

struct parser {
	const char *rest;
	int line;
	char word[MAX_WORD]; // the next token; empty at the end
	struct kernel *kernel; // the newest, at the head of all
	struct name *names;
	jmp_buf refusal;
};

static _Noreturn void refuse(struct parser *p, const char *why) {
	fprintf(stderr, "%s simulator: PTX line %d, at \"%s\": %s\n", vendor.name, p->line, p->word, why);
	longjmp(p->refusal, 1);
}

static bool is_word_character(char c) { return isalnum((unsigned char)c) || (c && strchr("_$%.", c)); }

static void skip_blanks(struct parser *p) {
	for (const char *end;; p->rest = end) {
		if (isspace((unsigned char)*p->rest))
			end = p->rest + 1;
		else if (!strncmp(p->rest, "//", 2))
			end = strchrnul(p->rest, '\n');
		else if (!strncmp(p->rest, "/*", 2) && (end = strstr(p->rest + 2, "*/")))
			end += 2;
		else
			return;
		for (const char *c = p->rest; c < end; c++) p->line += *c == '\n';
	}
}

static void advance(struct parser *p) {
	skip_blanks(p);
	size_t length = 0;
	while (is_word_character(p->rest[length])) length++;
	if (!length && *p->rest) length = 1;
	if (length >= MAX_WORD) refuse(p, "the next word is too long");
	memcpy(p->word, p->rest, length);
	p->word[length] = 0;
	p->rest += length;
}

static bool accept(struct parser *p, const char *word) {
	if (strcmp(p->word, word)) return false;
	advance(p);
	return true;
}

static void expect(struct parser *p, const char *word) {
	char why[64];
	snprintf(why, sizeof why, "expected \"%s\"", word);
	if (!accept(p, word)) refuse(p, why);
}

static uint64_t integer(struct parser *p) {
	bool negative = accept(p, "-");
	char *end;
	uint64_t value = strtoull(p->word, &end, 0);
	if (end == p->word || end[*end == 'U']) refuse(p, "expected an integer");
	advance(p);
	return negative ? -value : value;
}

static struct name *declare(struct parser *p, enum role role, size_t value) {
	if (!is_word_character(*p->word)) refuse(p, "expected a name");
	struct name *name = zeroed(sizeof *name);
	*name = (struct name){.role = role, .value = value};
	strcpy(name->text, p->word);
	PUSH(p->names, name);
	advance(p);
	return name;
}

static void forget_names(struct parser *p) {
	for (struct name *name; (name = p->names); free(name)) p->names = name->next;
}

static size_t look_up(struct parser *p, enum role role) {
	EACH(name, p->names) {
		size_t length = strlen(name->text);
		if (name->role != role || strncmp(p->word, name->text, length)) continue;
		char *end = p->word + length;
		bool numbered = isdigit((unsigned char)*end);
		size_t index = numbered ? strtoull(end, &end, 10) : 0;
		if (!*end && (numbered ? index < name->family : !name->family)) return name->value + index;
	}
	refuse(p, "not declared");
}

static int reg(struct parser *p) {
	static const char *const special[SPECIAL_REGISTERS] = {"%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y", "%ntid.z",
		"%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z"};
	for (int i = 0; i < SPECIAL_REGISTERS; i++)
		if (accept(p, special[i])) return i;
	int index = look_up(p, REGISTER);
	advance(p);
	return index;
}

// suffix takes ".word" off the front of *text if it is there.
static bool suffix(const char **text, const char *word) {
	size_t length = strlen(word);
	if (strncmp(*text, word, length) || ((*text)[length] && (*text)[length] != '.')) return false;
	*text += length;
	return true;
}

static struct type type_suffix(struct parser *p, const char **text) {
	static const char *const types[] = {".u32", ".s32", ".b32", ".f32", ".u64", ".s64", ".b64"};
	for (size_t i = 0; i < COUNT(types); i++)
		if (suffix(text, types[i])) return (struct type){types[i][1], atoi(types[i] + 2) / 8};
	refuse(p, "a type or modifier that is not simulated");
}

static struct type type_word(struct parser *p) {
	const char *text = p->word;
	struct type type = type_suffix(p, &text);
	advance(p);
	return type;
}

static struct operand value_operand(struct parser *p, struct type type) {
	if (*p->word != '-' && !isdigit((unsigned char)*p->word)) return (struct operand){reg(p), 0};
	if (type.class != 'f') return (struct operand){-1, integer(p)};
	bool negative = accept(p, "-"), exact = !strncasecmp(p->word, "0f", 2);
	char *end;
	union {
		float value;
		uint32_t bits;
	} number;
	if (exact)
		number.bits = strtoul(p->word + 2, &end, 16);
	else
		number.value = strtof(p->word, &end);
	if (*end) refuse(p, "expected a floating-point number");
	advance(p);
	return (struct operand){-1, number.bits ^ (uint32_t)negative << 31};
}

static struct operand address_operand(struct parser *p, const struct instruction *in) {
	struct operand operand = {-1, 0};
	expect(p, "[");
	if (in->opcode == LD_PARAM) {
		operand.constant = look_up(p, PARAMETER);
		advance(p);
	} else {
		operand.reg = reg(p);
	}
	if (accept(p, "+")) operand.constant += integer(p);
	if (in->opcode == LD_PARAM && !fits(operand.constant, in->source.size, p->kernel->parameter_bytes))
		refuse(p, "beyond the parameters");
	expect(p, "]");
	return operand;
}

// Operands are d for a destination, v for a value, a for an address and l for a label. The
// classes are those of the types allowed. Longer spellings come before their prefixes.
static const struct form {
	const char *spelling, *operands, *classes;
	enum opcode opcode;
	unsigned relations;
} forms[] = {
	{"mov", "dv", "usbf", MOV, 0},
	{"cvta.to.global", "dv", "u", MOV, 0},
	{"cvta.global", "dv", "u", MOV, 0},
	{"cvt", "dv", "us", CVT, 0},
	{"add.rn", "dvv", "f", ADD, 0},
	{"add", "dvv", "usf", ADD, 0},
	{"sub.rn", "dvv", "f", SUB, 0},
	{"sub", "dvv", "usf", SUB, 0},
	{"mul.lo", "dvv", "us", MUL, 0},
	{"mul.wide", "dvv", "us", MUL, 0},
	{"mul.rn", "dvv", "f", MUL, 0},
	{"mul", "dvv", "f", MUL, 0},
	{"mad.lo", "dvvv", "us", MAD, 0},
	{"mad.wide", "dvvv", "us", MAD, 0},
	{"fma.rn", "dvvv", "f", MAD, 0},
	{"shl", "dvv", "b", SHL, 0},
	{"setp.eq", "dvv", "usbf", SETP, EQUAL},
	{"setp.ne", "dvv", "usbf", SETP, LESS | GREATER},
	{"setp.lt", "dvv", "usf", SETP, LESS},
	{"setp.le", "dvv", "usf", SETP, LESS | EQUAL},
	{"setp.gt", "dvv", "usf", SETP, GREATER},
	{"setp.ge", "dvv", "usf", SETP, GREATER | EQUAL},
	{"setp.lo", "dvv", "u", SETP, LESS},
	{"setp.ls", "dvv", "u", SETP, LESS | EQUAL},
	{"setp.hi", "dvv", "u", SETP, GREATER},
	{"setp.hs", "dvv", "u", SETP, GREATER | EQUAL},
	{"bra.uni", "l", "", BRA, 0},
	{"bra", "l", "", BRA, 0},
	{"ld.param", "da", "usbf", LD_PARAM, 0},
	{"ld", "da", "usbf", LD, 0},
	{"st", "av", "usbf", ST, 0},
	{"multimem.st", "av", "usbf", MULTIMEM_ST, 0},
	{"ret", "", "", RET, 0},
};

// Every access is already ordered and global here, so these change nothing.
static void skip_memory_qualifiers(const char **text) {
	static const char *const qualifiers[] = {".weak", ".volatile", ".relaxed", ".acquire", ".release", ".cta", ".gpu",
		".sys", ".global", ".nc"};
	for (size_t i = 0; i < COUNT(qualifiers); i++) suffix(text, qualifiers[i]);
}

static const struct form *mnemonic(struct parser *p, struct instruction *in) {
	const char *text = p->word;
	const struct form *form = forms;
	while (!suffix(&text, form->spelling))
		if (++form == forms + COUNT(forms)) refuse(p, "an instruction that is not simulated");
	in->opcode = form->opcode;
	in->relations = form->relations;
	if (in->opcode == LD || in->opcode == ST || in->opcode == MULTIMEM_ST) skip_memory_qualifiers(&text);
	if (*form->classes) {
		in->result = type_suffix(p, &text);
		in->source = in->opcode == CVT ? type_suffix(p, &text) : in->result;
		if (strstr(form->spelling, ".wide")) in->result.size *= 2;
		if (!strchr(form->classes, in->result.class) || !strchr(form->classes, in->source.class) || in->result.size > 8)
			refuse(p, "a type that is not simulated for this instruction");
	}
	if (*text) refuse(p, "a modifier that is not simulated");
	advance(p);
	return form;
}

static void instruction(struct parser *p) {
	struct kernel *kernel = p->kernel;
	struct instruction in = {.guard = -1, .operands = {{-1, 0}, {-1, 0}, {-1, 0}, {-1, 0}}};
	if (accept(p, "@")) {
		in.negated = accept(p, "!");
		in.guard = reg(p);
	}
	const char *operands = mnemonic(p, &in)->operands;
	for (int i = 0; operands[i]; i++) {
		if (i) expect(p, ",");
		if (operands[i] == 'd' && (in.operands[i].reg = reg(p)) < SPECIAL_REGISTERS) refuse(p, "a read-only destination");
		if (operands[i] == 'v') in.operands[i] = value_operand(p, in.source);
		if (operands[i] == 'a') in.operands[i] = address_operand(p, &in);
		if (operands[i] == 'l') declare(p, BRANCH, kernel->length);
	}
	expect(p, ";");
	kernel->code = resized(kernel->code, (kernel->length + 1) * sizeof in);
	kernel->code[kernel->length++] = in;
}

static void registers(struct parser *p) {
	if (!accept(p, ".pred")) type_word(p);
	do {
		struct name *name = declare(p, REGISTER, p->kernel->register_count);
		if (accept(p, "<")) {
			name->family = integer(p);
			expect(p, ">");
		}
		size_t count = name->family ? name->family : 1;
		if (!fits(p->kernel->register_count, count, MAX_REGISTERS)) refuse(p, "too many registers");
		p->kernel->register_count += count;
	} while (accept(p, ","));
	expect(p, ";");
}

static void parameter(struct parser *p) {
	struct kernel *kernel = p->kernel;
	expect(p, ".param");
	size_t size = type_word(p).size, offset = round_up(kernel->parameter_bytes, size);
	if (accept(p, ".ptr")) {
		accept(p, ".global");
		if (accept(p, ".align")) integer(p);
	}
	if (kernel->parameter_count == MAX_PARAMETERS) refuse(p, "too many parameters");
	declare(p, PARAMETER, offset);
	kernel->parameters[kernel->parameter_count].offset = offset;
	kernel->parameters[kernel->parameter_count++].size = size;
	kernel->parameter_bytes = offset + size;
}

static void resolve_branches(struct parser *p) {
	EACH(branch, p->names) {
		if (branch->role != BRANCH) continue;
		strcpy(p->word, branch->text);
		p->kernel->code[branch->value].operands[0].constant = look_up(p, LABEL);
	}
}

static void entry(struct parser *p) {
	accept(p, ".visible");
	expect(p, ".entry");
	struct kernel *kernel = zeroed(sizeof *kernel);
	PUSH(p->kernel, kernel);
	kernel->register_count = SPECIAL_REGISTERS;
	strcpy(kernel->name, p->word);
	advance(p);
	if (accept(p, "(") && !accept(p, ")")) {
		do parameter(p);
		while (accept(p, ","));
		expect(p, ")");
	}
	expect(p, "{");
	while (strcmp(p->word, "}")) {
		skip_blanks(p);
		if (*p->rest == ':') {
			declare(p, LABEL, kernel->length);
			expect(p, ":");
		} else if (accept(p, ".reg")) {
			registers(p);
		} else {
			instruction(p);
		}
	}
	resolve_branches(p);
	forget_names(p);
	advance(p);
}

static bool parse_module(struct parser *p) {
	if (setjmp(p->refusal)) return false;
	advance(p);
	expect(p, ".version");
	advance(p);
	expect(p, ".target");
	advance(p);
	expect(p, ".address_size");
	expect(p, "64");
	while (*p->word) entry(p);
	return true;
}

int ptx_parse(struct kernel **kernels, const char *text) {
	struct parser parser = {.rest = text, .line = 1};
	if (parse_module(&parser)) {
		*kernels = parser.kernel;
		return OK;
	}
	forget_names(&parser);
	ptx_free(parser.kernel);
	return INVALID_PTX;
}

void ptx_free(struct kernel *kernels) {
	for (struct kernel *kernel; (kernel = kernels); free(kernel)) {
		kernels = kernel->next;
		free(kernel->code);
	}
}
