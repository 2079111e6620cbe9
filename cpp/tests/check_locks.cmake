# A forked child would wait for ever on the hidden lock of a local static that another thread was
# making. Takes NM and LIBRARY.
execute_process(COMMAND ${NM} --undefined-only --print-file-name ${LIBRARY}
  OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]*__cxa_guard_acquire" users "${listing}")
if(users)
  list(JOIN users "\n" lines)
  message(FATAL_ERROR "Make these local statics constexpr, or use made_once:\n${lines}")
endif()
