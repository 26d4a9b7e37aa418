# The core under ThreadSanitizer, whose older runtimes cannot start in a fully randomised address
# space.
.PHONY: test-tsan
test-tsan: $(BUILD)/installed/build
	cmake -S tests/tsan -B $(BUILD)/tsan -G Ninja --log-level=WARNING
	cmake --build $(BUILD)/tsan -j $(JOBS)
	setarch -R $(BUILD)/tsan/threads_test --gtest_brief=1
