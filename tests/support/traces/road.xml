<?xml version="1.0" encoding="UTF-8"?>

<!-- generated on 2027-01-04T19:13:01.856303+00:00 by Eclipse SUMO sumo 1.29.0
<sumoConfiguration xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="http://sumo.dlr.de/xsd/sumoConfiguration.xsd">

    <input>
        <net-file value="road.net.xml"/>
        <route-files value="r.rou.xml"/>
    </input>

    <output>
        <fcd-output value="road.xml"/>
        <fcd-output.attributes value="x,y,speed"/>
    </output>

    <time>
        <end value="28"/>
    </time>

    <report>
        <no-step-log value="true"/>
    </report>

</sumoConfiguration>
-->

<fcd-export xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="http://sumo.dlr.de/xsd/fcd_file.xsd">
    <timestep time="0.00">
        <vehicle id="a.0" x="5.61" y="-4.19" speed="21.20"/>
        <vehicle id="b.0" x="403.05" y="47.61" speed="18.77"/>
    </timestep>
    <timestep time="1.00">
        <vehicle id="a.0" x="25.83" y="-1.88" speed="20.35"/>
        <vehicle id="b.0" x="385.57" y="45.62" speed="17.60"/>
    </timestep>
    <timestep time="2.00">
        <vehicle id="a.0" x="46.20" y="0.44" speed="20.51"/>
        <vehicle id="b.0" x="366.92" y="43.49" speed="18.77"/>
    </timestep>
    <timestep time="3.00">
        <vehicle id="a.0" x="66.76" y="2.79" speed="20.69"/>
        <vehicle id="a.1" x="5.25" y="-1.01" speed="20.21"/>
        <vehicle id="b.0" x="348.70" y="41.41" speed="18.34"/>
        <vehicle id="b.1" x="403.05" y="47.61" speed="21.65"/>
    </timestep>
    <timestep time="4.00">
        <vehicle id="a.0" x="86.81" y="5.08" speed="20.18"/>
        <vehicle id="a.1" x="25.07" y="1.25" speed="19.95"/>
        <vehicle id="b.0" x="330.23" y="39.30" speed="18.59"/>
        <vehicle id="b.1" x="382.10" y="45.22" speed="21.09"/>
    </timestep>
    <timestep time="5.00">
        <vehicle id="a.0" x="106.87" y="7.37" speed="20.19"/>
        <vehicle id="a.1" x="43.99" y="3.41" speed="19.05"/>
        <vehicle id="a.2" x="5.25" y="-1.01" speed="20.61"/>
        <vehicle id="b.0" x="311.76" y="37.19" speed="18.59"/>
        <vehicle id="b.1" x="361.70" y="42.89" speed="20.53"/>
    </timestep>
    <timestep time="6.00">
        <vehicle id="a.0" x="127.43" y="9.71" speed="20.69"/>
        <vehicle id="a.1" x="63.92" y="5.69" speed="20.06"/>
        <vehicle id="a.2" x="24.99" y="1.24" speed="19.87"/>
        <vehicle id="b.0" x="294.35" y="35.21" speed="17.52"/>
        <vehicle id="b.1" x="340.81" y="40.51" speed="21.03"/>
        <vehicle id="b.2" x="402.69" y="50.79" speed="16.62"/>
    </timestep>
    <timestep time="7.00">
        <vehicle id="a.0" x="147.64" y="12.02" speed="20.34"/>
        <vehicle id="a.1" x="83.71" y="7.94" speed="19.91"/>
        <vehicle id="a.2" x="44.96" y="3.52" speed="20.10"/>
        <vehicle id="b.0" x="276.95" y="33.22" speed="17.52"/>
        <vehicle id="b.1" x="319.46" y="38.07" speed="21.48"/>
        <vehicle id="b.2" x="386.75" y="48.97" speed="16.05"/>
    </timestep>
    <timestep time="8.00">
        <vehicle id="a.0" x="168.19" y="14.36" speed="20.69"/>
        <vehicle id="a.1" x="102.63" y="10.10" speed="19.04"/>
        <vehicle id="a.2" x="64.60" y="5.76" speed="19.77"/>
        <vehicle id="a.3" x="5.61" y="-4.19" speed="20.92"/>
        <vehicle id="b.0" x="258.94" y="31.16" speed="18.13"/>
        <vehicle id="b.1" x="299.08" y="35.74" speed="20.52"/>
        <vehicle id="b.2" x="370.88" y="47.16" speed="15.97"/>
    </timestep>
    <timestep time="9.00">
        <vehicle id="a.0" x="188.82" y="16.72" speed="20.76"/>
        <vehicle id="a.1" x="121.59" y="12.27" speed="19.08"/>
        <vehicle id="a.2" x="83.97" y="7.97" speed="19.49"/>
        <vehicle id="a.3" x="25.76" y="-1.89" speed="20.28"/>
        <vehicle id="b.0" x="241.12" y="29.13" speed="17.93"/>
        <vehicle id="b.1" x="279.05" y="33.46" speed="20.16"/>
        <vehicle id="b.2" x="354.40" y="45.28" speed="16.58"/>
    </timestep>
    <timestep time="10.00">
        <vehicle id="a.0" x="209.21" y="19.05" speed="20.52"/>
        <vehicle id="a.1" x="140.63" y="14.44" speed="19.16"/>
        <vehicle id="a.2" x="104.25" y="10.29" speed="20.41"/>
        <vehicle id="a.3" x="45.93" y="0.41" speed="20.30"/>
        <vehicle id="b.0" x="222.52" y="27.01" speed="18.73"/>
        <vehicle id="b.1" x="259.01" y="31.17" speed="20.17"/>
        <vehicle id="b.2" x="338.76" y="43.49" speed="15.75"/>
    </timestep>
    <timestep time="11.00">
        <vehicle id="a.0" x="229.09" y="21.31" speed="20.01"/>
        <vehicle id="a.1" x="160.26" y="16.68" speed="19.76"/>
        <vehicle id="a.2" x="124.16" y="12.56" speed="20.04"/>
        <vehicle id="a.3" x="65.44" y="2.64" speed="19.64"/>
        <vehicle id="b.0" x="204.72" y="24.98" speed="17.91"/>
        <vehicle id="b.1" x="239.12" y="28.90" speed="20.02"/>
        <vehicle id="b.2" x="323.41" y="41.74" speed="15.44"/>
    </timestep>
    <timestep time="12.00">
        <vehicle id="a.0" x="249.43" y="23.64" speed="20.47"/>
        <vehicle id="a.1" x="179.52" y="18.88" speed="19.38"/>
        <vehicle id="a.2" x="144.59" y="14.89" speed="20.56"/>
        <vehicle id="a.3" x="84.96" y="4.87" speed="19.64"/>
        <vehicle id="b.0" x="186.42" y="22.89" speed="18.42"/>
        <vehicle id="b.1" x="219.76" y="26.69" speed="19.48"/>
        <vehicle id="b.2" x="307.82" y="39.96" speed="15.70"/>
    </timestep>
    <timestep time="13.00">
        <vehicle id="a.0" x="269.79" y="25.96" speed="20.50"/>
        <vehicle id="a.1" x="198.61" y="21.06" speed="19.21"/>
        <vehicle id="a.2" x="164.23" y="17.13" speed="19.77"/>
        <vehicle id="a.3" x="105.27" y="7.18" speed="20.44"/>
        <vehicle id="b.0" x="168.78" y="20.87" speed="17.75"/>
        <vehicle id="b.1" x="200.32" y="24.47" speed="19.57"/>
        <vehicle id="b.2" x="292.24" y="38.19" speed="15.68"/>
    </timestep>
    <timestep time="14.00">
        <vehicle id="a.0" x="289.95" y="28.26" speed="20.28"/>
        <vehicle id="a.1" x="218.21" y="23.29" speed="19.73"/>
        <vehicle id="a.2" x="183.72" y="19.36" speed="19.62"/>
        <vehicle id="a.3" x="125.94" y="9.54" speed="20.80"/>
        <vehicle id="b.0" x="150.41" y="18.78" speed="18.49"/>
        <vehicle id="b.1" x="182.34" y="22.42" speed="18.09"/>
        <vehicle id="b.2" x="276.93" y="36.44" speed="15.41"/>
    </timestep>
    <timestep time="15.00">
        <vehicle id="a.0" x="310.47" y="30.60" speed="20.66"/>
        <vehicle id="a.1" x="237.65" y="25.51" speed="19.57"/>
        <vehicle id="a.2" x="202.94" y="21.55" speed="19.34"/>
        <vehicle id="a.3" x="145.88" y="11.82" speed="20.08"/>
        <vehicle id="b.0" x="131.79" y="16.65" speed="18.74"/>
        <vehicle id="b.1" x="163.26" y="20.24" speed="19.20"/>
        <vehicle id="b.2" x="261.26" y="34.65" speed="15.77"/>
    </timestep>
    <timestep time="16.00">
        <vehicle id="a.0" x="330.29" y="32.87" speed="19.95"/>
        <vehicle id="a.1" x="256.57" y="27.67" speed="19.04"/>
        <vehicle id="a.2" x="222.41" y="23.77" speed="19.60"/>
        <vehicle id="a.3" x="166.59" y="14.18" speed="20.84"/>
        <vehicle id="b.0" x="113.66" y="14.58" speed="18.25"/>
        <vehicle id="b.1" x="144.24" y="18.07" speed="19.14"/>
        <vehicle id="b.2" x="245.22" y="32.82" speed="16.14"/>
    </timestep>
    <timestep time="17.00">
        <vehicle id="a.0" x="350.42" y="35.16" speed="20.26"/>
        <vehicle id="a.1" x="276.09" y="29.90" speed="19.65"/>
        <vehicle id="a.2" x="242.26" y="26.04" speed="19.98"/>
        <vehicle id="a.3" x="187.36" y="16.55" speed="20.91"/>
        <vehicle id="b.0" x="95.63" y="12.53" speed="18.15"/>
        <vehicle id="b.1" x="125.12" y="15.89" speed="19.25"/>
        <vehicle id="b.2" x="229.93" y="31.07" speed="15.39"/>
    </timestep>
    <timestep time="18.00">
        <vehicle id="a.0" x="370.92" y="37.50" speed="20.63"/>
        <vehicle id="a.1" x="295.69" y="32.14" speed="19.72"/>
        <vehicle id="a.2" x="262.14" y="28.31" speed="20.00"/>
        <vehicle id="a.3" x="208.08" y="18.92" speed="20.85"/>
        <vehicle id="b.0" x="77.82" y="10.49" speed="17.93"/>
        <vehicle id="b.1" x="106.50" y="13.77" speed="18.74"/>
        <vehicle id="b.2" x="213.99" y="29.26" speed="16.04"/>
    </timestep>
    <timestep time="19.00">
        <vehicle id="a.0" x="391.59" y="39.86" speed="20.80"/>
        <vehicle id="a.1" x="314.62" y="34.30" speed="19.05"/>
        <vehicle id="a.2" x="282.22" y="30.60" speed="20.21"/>
        <vehicle id="a.3" x="227.86" y="21.17" speed="19.91"/>
        <vehicle id="b.0" x="60.15" y="8.48" speed="17.78"/>
        <vehicle id="b.1" x="88.31" y="11.69" speed="18.31"/>
        <vehicle id="b.2" x="198.32" y="27.47" speed="15.77"/>
    </timestep>
    <timestep time="20.00">
        <vehicle id="a.1" x="334.06" y="36.52" speed="19.57"/>
        <vehicle id="a.2" x="301.15" y="32.76" speed="19.05"/>
        <vehicle id="a.3" x="247.42" y="23.41" speed="19.69"/>
        <vehicle id="b.0" x="42.06" y="6.41" speed="18.21"/>
        <vehicle id="b.1" x="70.98" y="9.71" speed="17.45"/>
        <vehicle id="b.2" x="182.97" y="25.71" speed="15.46"/>
    </timestep>
    <timestep time="21.00">
        <vehicle id="a.1" x="353.54" y="38.74" speed="19.61"/>
        <vehicle id="a.2" x="321.55" y="35.09" speed="20.53"/>
        <vehicle id="a.3" x="268.02" y="25.76" speed="20.73"/>
        <vehicle id="b.0" x="24.54" y="4.41" speed="17.64"/>
        <vehicle id="b.1" x="52.47" y="7.60" speed="18.63"/>
        <vehicle id="b.2" x="167.29" y="23.92" speed="15.78"/>
    </timestep>
    <timestep time="22.00">
        <vehicle id="a.1" x="373.45" y="41.01" speed="20.04"/>
        <vehicle id="a.2" x="341.28" y="37.34" speed="19.85"/>
        <vehicle id="a.3" x="288.05" y="28.04" speed="20.16"/>
        <vehicle id="b.0" x="6.69" y="2.37" speed="17.96"/>
        <vehicle id="b.1" x="34.41" y="5.54" speed="18.18"/>
        <vehicle id="b.2" x="151.78" y="22.15" speed="15.62"/>
    </timestep>
    <timestep time="23.00">
        <vehicle id="a.1" x="392.58" y="43.20" speed="19.25"/>
        <vehicle id="a.2" x="361.58" y="39.66" speed="20.43"/>
        <vehicle id="a.3" x="308.74" y="30.41" speed="20.83"/>
        <vehicle id="b.1" x="16.08" y="3.45" speed="18.45"/>
        <vehicle id="b.2" x="136.43" y="20.40" speed="15.44"/>
    </timestep>
    <timestep time="24.00">
        <vehicle id="a.2" x="380.33" y="41.80" speed="18.87"/>
        <vehicle id="a.3" x="328.64" y="32.68" speed="20.03"/>
        <vehicle id="b.2" x="119.96" y="18.52" speed="16.58"/>
    </timestep>
    <timestep time="25.00">
        <vehicle id="a.2" x="399.76" y="44.01" speed="19.56"/>
        <vehicle id="a.3" x="349.36" y="35.04" speed="20.85"/>
        <vehicle id="b.2" x="104.33" y="16.74" speed="15.73"/>
    </timestep>
    <timestep time="26.00">
        <vehicle id="a.3" x="369.39" y="37.33" speed="20.17"/>
        <vehicle id="b.2" x="87.85" y="14.86" speed="16.59"/>
    </timestep>
    <timestep time="27.00">
        <vehicle id="a.3" x="389.69" y="39.64" speed="20.43"/>
        <vehicle id="b.2" x="71.81" y="13.03" speed="16.14"/>
    </timestep>
</fcd-export>
