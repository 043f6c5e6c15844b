# What the tests need beside the programs, and the fuzzer that scripts/fuzz builds.

FUZZ_SOURCES := tests/fuzz/harness.c $(wildcard tests/fuzz/targets/*.c)
SOURCES += $(FUZZ_SOURCES) tests/fuzz/replay.c tests/fuzz/libfuzzer.c tests/pixels.c tests/encode_image.c tests/gpu/compile.c tests/traced_pool.c tests/gpu/unchecked.c
POOL_SOURCES := tests/unit/pool.c libgguf/error.c $(addprefix libgguf/support/,pool.c platform.c memory.c)

unit: $(BUILD)/tests/replay $(BUILD)/tests/encode_image $(BUILD)/tests/pixels $(BUILD)/tests/faults.so $(BUILD)/tests/linger.so $(BUILD)/tests/advice.so

$(BUILD)/tests/replay: $(call objects_of,tests/fuzz/replay.c $(FUZZ_SOURCES)) $(LIBRARIES)
	$(link)

$(BUILD)/tests/pixels: $(call objects_of,tests/pixels.c) $(LIBRARIES)
	$(link)

$(BUILD)/tests/encode_image: $(call objects_of,tests/encode_image.c) $(LIBRARIES)
	$(link)

$(BUILD)/tests/fuzzer: $(call objects_of,tests/fuzz/libfuzzer.c $(FUZZ_SOURCES)) $(LIBRARIES)
	$(link) -fsanitize=fuzzer

# A program whose pool tells what more cores would gain.
$(BUILD)/traced/%: $$(call objects_of,tests/traced_pool.c $$(call sources_of_program,$$*)) $(LIBRARIES)
	$(link) -no-pie

# These run before a sanitizer has started, so they have none.
$(BUILD)/tests/%.so: tests/%.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -O1 -fPIC -shared $< -ldl -o $@

unit: $(BUILD)/tests/gpu_compile $(BUILD)/tests/gpu_faults.so $(BUILD)/tests/cuda_stand_in/libcuda.so.1

$(BUILD)/tests/gpu_compile: $(call objects_of,tests/gpu/compile.c) $(LIBRARIES)
	$(link)

unit: $(BUILD)/tests/quantize_unchecked

$(BUILD)/tests/quantize_unchecked: $(call objects_of,tests/gpu/unchecked.c $(call sources_of_program,gguf-quantize)) $(LIBRARIES)
	$(link) -Wl,--wrap=gpu_trial_run

$(BUILD)/tests/gpu_faults.so: gpu/drivers/opencl_api.h

# The folder is for LD_LIBRARY_PATH.
$(BUILD)/tests/cuda_stand_in/libcuda.so.1: tests/gpu/cuda_stand_in.c gpu/drivers/cuda_api.h
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -O2 -fPIC -shared $< -o $@
	ln -sf $(@F) $(@D)/libcublas.so.13

$(BUILD)/tests/pool-races: $(POOL_SOURCES) $(wildcard libgguf/support/*.h tests/unit/*.h)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -O1 -g1 -fsanitize=thread $(POOL_SOURCES) -lm -o $@

# ThreadSanitizer sees the code that a client's thread can reach. The kernels would take long to compile again.
RACES_SOURCES := $(call sources_of_program,gguf-serve) $(SOURCES_run) $(SOURCES_program) $(call sources_in,libgguf/support)

$(BUILD)/races/%.o: %.c $(BUILD)/obj/%.o
	@mkdir -p $(@D)
	$(CC) $(call flags_for,$<) -O1 -g1 -fsanitize=thread -c $< -o $@

$(BUILD)/races/gguf-serve: $(RACES_SOURCES:%.c=$(BUILD)/races/%.o) $(LIBRARIES)
	$(link) -fsanitize=thread
